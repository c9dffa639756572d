package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/runtime/image"
)

func newUp() *cobra.Command {
	var (
		flags             serveFlags
		archives, mirrors []string
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster on this machine: the control plane and a node",
		Long: `Up runs the control plane and a node in the foreground. Pods keep running when it
stops, and are adopted when it starts again; "proa reset" stops them.

Containers need Linux, root and runc. Without Linux or root, the node is simulated.`,
		Args: checkArgs(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error { return up(cmd, &flags, archives, mirrors) },
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVar(&archives, "image", nil, "import a docker save or OCI archive from `FILE` first (repeatable)")
	cmd.Flags().StringArrayVar(&mirrors, "registry-mirror", nil, "try a mirror before a registry, as `HOST=URL` (repeatable)")
	return cmd
}

func up(cmd *cobra.Command, flags *serveFlags, archives, mirrorFlags []string) error {
	mirrors := make([]image.Mirror, len(mirrorFlags))
	for i, text := range mirrorFlags {
		var err error
		if mirrors[i], err = image.ParseMirror(text); err != nil {
			return err
		}
	}

	if lacking := node.Lacks(); lacking != "" {
		return flags.serve(cmd, func(ctx context.Context, p *process) error {
			fmt.Fprintf(cmd.ErrOrStderr(), "Containers need %s, so the node is simulated: pods will show as running, but nothing runs.\n", lacking)
			if len(archives)+len(mirrors) > 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "A simulated node needs no images, so --image and --registry-mirror are ignored.")
			}
			return p.simulate(ctx, 1)
		})
	}

	if err := node.Check(); err != nil {
		return err
	}
	return flags.serve(cmd, func(ctx context.Context, p *process) error {
		if err := prepareDataDir(p.dir); err != nil {
			return err
		}
		images, err := image.Open(imagesFolder.in(p.dir), mirrors...)
		if err != nil {
			return err
		}
		// Before the node starts, or its pods would try to pull these images.
		if err := importImages(ctx, cmd, images, archives); err != nil {
			return err
		}
		return p.startNode(ctx, images)
	})
}

// startNode returns once the node is registered and its pods can reach the API.
func (p *process) startNode(ctx context.Context, images *image.Store) error {
	config, err := p.nodeConfig(images)
	if err != nil {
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

func (p *process) nodeConfig(images *image.Store) (config node.Config, err error) {
	config = node.Config{
		Dir:          nodeFolder.in(p.dir),
		Images:       images,
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix(cluster.ClusterCIDR)},
		ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix(cluster.ServiceCIDR)},
		DNS:          netip.MustParseAddr(cluster.DNSAddress),
		Domain:       cluster.Domain,
		Log:          p.log,
	}
	if config.Name, err = node.Name(config.Dir); err != nil {
		return config, err
	}
	if config.Supervisor, err = superviseCommand(); err != nil {
		return config, err
	}
	if config.AgentAPI, err = p.cluster.ClientConfig(node.AgentUser(config.Name), node.AgentGroup); err != nil {
		return config, err
	}
	config.NetworkAPI, err = p.cluster.ClientConfig(node.NetworkUser)
	return config, err
}
