package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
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
			addresses, err := flags.config.Addresses.Complete()
			if err != nil {
				return err
			}
			if limit := addresses.MaxNodes(); simulated < 0 || simulated > limit {
				return fmt.Errorf("--simulate-nodes must be from 0 to %d, as each node takes a part of --cluster-cidr %v", limit, addresses.Pods)
			}
			return flags.serve(cmd, func(ctx context.Context, p *process) error { return p.simulate(ctx, simulated) })
		},
	}
	flags.register(cmd)
	cmd.Flags().IntVar(&simulated, "simulate-nodes", 0, "add `N` nodes whose pods go through their lifecycle without running")
	return cmd
}
