package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
)

const (
	// maxUDPSize is the largest message that no common path fragments.
	maxUDPSize = 1232
	// maxTCPClients bounds the descriptors that pods can make the node hold.
	maxTCPClients = 1024
)

// Listener is a UDP and a TCP socket on one address.
type Listener struct {
	udp *net.UDPConn
	tcp *net.TCPListener
}

// Listen opens both sockets.
func Listen(addr netip.AddrPort) (*Listener, error) {
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return nil, err
	}
	l := &Listener{tcp: tcp}
	if l.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(l.Addr())); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return l, nil
}

// Addr returns the address of the sockets.
func (l *Listener) Addr() netip.AddrPort { return addrPortOf(l.tcp.Addr()) }

// Close closes the sockets.
func (l *Listener) Close() {
	_ = l.udp.Close()
	_ = l.tcp.Close()
}

// Serve answers queries on l until ctx ends, and then closes it.
func (r *Resolver) Serve(ctx context.Context, l *Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range []*dns.Server{
		// The library wakes up whenever a read times out.
		{PacketConn: l.udp, Handler: r.handler(ctx, true), UDPSize: maxUDPSize, ReadTimeout: 24 * time.Hour},
		{Listener: netutil.LimitListener(l.tcp, maxTCPClients), Handler: r.handler(ctx, false)},
	} {
		// A server ignores a shutdown that comes before it has started.
		server.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		group.Go(server.ActivateAndServe)
	}
	defer l.Close()
	if err := group.Wait(); err != nil {
		return fmt.Errorf("serve DNS: %w", err)
	}
	return nil
}

func (r *Resolver) handler(ctx context.Context, udp bool) dns.HandlerFunc {
	return func(w dns.ResponseWriter, query *dns.Msg) {
		reply := r.resolve(ctx, addrPortOf(w.RemoteAddr()).Addr(), query)
		size := dns.MinMsgSize
		if options := query.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), maxUDPSize)
			reply.SetEdns0(maxUDPSize, options.Do())
		}
		if !udp {
			size = dns.MaxMsgSize
		}
		reply.Truncate(size)
		_ = w.WriteMsg(reply) // A client that misses the reply asks again.
	}
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	ip, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip.AddrPort().Addr().Unmap(), ip.AddrPort().Port())
}
