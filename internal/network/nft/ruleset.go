//go:build linux

package nft

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/proa-project/proa/internal/network/proxy"
)

// socketBuffer must hold a whole transaction, and all the answers to it. It is
// a limit, not an allocation.
const socketBuffer = 256 << 20

// Ruleset is a handle on the installed tables. It is not safe for concurrent use.
type Ruleset struct {
	conn   *nftables.Conn
	tables []*table
}

// Install replaces the tables in one transaction, so that no packet meets a
// half-made one. Routes of a family without ranges are left out.
func Install(ranges []Ranges, routes proxy.Routes) (*Ruleset, error) {
	// The socket stays open because closing one waits for the kernel to free
	// whatever the last transaction deleted.
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer))
	}))
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	r := &Ruleset{conn: conn}
	if err := r.install(ranges, routes); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Ruleset) install(ranges []Ranges, routes proxy.Routes) error {
	for _, family := range ranges {
		t, err := newTable(r.conn, family)
		if err != nil {
			return err
		}
		r.tables = append(r.tables, t)
	}
	return r.Update(routes)
}

// Update applies changes in one transaction. After an error the Ruleset no
// longer knows what the kernel holds: close it and install another.
func (r *Ruleset) Update(changes proxy.Routes) error {
	for _, t := range r.tables {
		if err := t.update(changes); err != nil {
			return fmt.Errorf("encode nftables rules: %w", err)
		}
	}
	return commit(r.conn)
}

// Close releases the handle. The rules stay in the kernel.
func (r *Ruleset) Close() { _ = r.conn.CloseLasting() }

// Remove deletes the tables, if there are any.
func Remove() error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	tables, err := conn.ListTables()
	if err != nil {
		return fmt.Errorf("list nftables tables: %w", err)
	}
	for _, t := range tables {
		if t.Name == tableName {
			conn.DelTable(t)
		}
	}
	return commit(conn)
}

func commit(conn *nftables.Conn) error {
	err := conn.Flush()
	if err == nil {
		return nil
	}
	// One refused command fails all that depend on it: report the first alone.
	if first, ok := errors.AsType[*netlink.OpError](err); ok {
		err = first
	}
	return fmt.Errorf("commit nftables rules: %w", err)
}
