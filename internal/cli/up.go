package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/node"
)

func newUp() *cobra.Command {
	var (
		server serveFlags
		local  nodeFlags
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster on this machine: the control plane and a node",
		Long: `Up runs the control plane and a node in the foreground. Pods keep running when it
stops, and are adopted when it starts again; "proa reset" stops them.

Containers need Linux, root and runc. Without Linux or root, the node is simulated.`,
		Args: checkArgs(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error { return up(cmd, &server, &local) },
	}
	server.register(cmd)
	local.register(cmd)
	return cmd
}

func up(cmd *cobra.Command, server *serveFlags, local *nodeFlags) error {
	server.staticPodDir = local.options.StaticPodDir
	if lacking := node.Lacks(); lacking != "" {
		return server.serve(cmd, func(ctx context.Context, p *process) error {
			fmt.Fprintf(cmd.ErrOrStderr(), "Containers need %s, so the node is simulated: pods will show as running, but nothing runs.\n", lacking)
			if given := local.given(); len(given) > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "A simulated node ignores %s.\n", strings.Join(given, ", "))
			}
			return p.simulate(ctx, 1)
		})
	}
	if err := local.check(); err != nil {
		return err
	}
	return server.serve(cmd, func(ctx context.Context, p *process) error {
		config, err := local.prepare(ctx, cmd, p.dir, p.log)
		if err != nil {
			return err
		}
		return p.startNode(ctx, config)
	})
}

// startNode returns once the node is registered and its pods can reach the API.
func (p *process) startNode(ctx context.Context, config node.Config) (err error) {
	config.Cluster = p.cluster.Settings()
	if config.AgentAPI, err = p.cluster.ClientConfig(node.AgentUser(config.Name), node.AgentGroup); err != nil {
		return err
	}
	if config.NetworkAPI, err = p.cluster.ClientConfig(node.NetworkUser); err != nil {
		return err
	}
	n, err := node.Open(ctx, config)
	if err != nil {
		return err
	}
	p.nodes.Go(func() error { return errors.Join(p.run(ctx, config.Name, n), n.Close()) })

	gateway, err := n.Gateway(ctx)
	if err != nil {
		<-ctx.Done() // The node has stopped, and its own error says why.
		return err
	}
	return p.cluster.Advertise(gateway)
}
