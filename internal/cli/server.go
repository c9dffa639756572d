package cli

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
)

func newServer() *cobra.Command {
	var (
		flags     serveFlags
		simulated int
	)
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the control plane alone",
		Args:  checkArgs(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if limit := maxNodes(); simulated < 0 || simulated > limit {
				return fmt.Errorf("--simulate-nodes must be from 0 to %d, as each node takes a /24 of %s", limit, cluster.ClusterCIDR)
			}
			return flags.serve(cmd, func(ctx context.Context, p *process) error { return p.simulate(ctx, simulated) })
		},
	}
	flags.register(cmd)
	cmd.Flags().IntVar(&simulated, "simulate-nodes", 0, "add `N` nodes whose pods go through their lifecycle without running")
	return cmd
}

func maxNodes() int { return 1 << (24 - netip.MustParsePrefix(cluster.ClusterCIDR).Bits()) }
