package cli

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/runtime/image"
)

// nodeFlags are those of the commands that run a real node.
type nodeFlags struct {
	name     string
	archives []string
	mirrors  []image.Mirror
	options  node.Options

	set *pflag.FlagSet
}

func (f *nodeFlags) register(cmd *cobra.Command) {
	f.set = pflag.NewFlagSet("node", pflag.ContinueOnError)
	defer cmd.Flags().AddFlagSet(f.set)
	flags, o := f.set, &f.options
	flags.StringVar(&f.name, "node-name", "", "give a new node this `NAME` (default: the host's)")
	flags.StringArrayVar(&f.archives, "image", nil, "import a docker save or OCI archive from `FILE` first (repeatable)")
	flags.Var(repeated(&f.mirrors, image.ParseMirror), "registry-mirror", "try a mirror before a registry, as `HOST=URL` (repeatable)")
	flags.Var(commaList(&o.Addresses, netip.ParseAddr), "node-ip", "the node's `ADDRESSES`, one for each family (default: those of the default route's link)")
}

// given returns those of the flags that the user set.
func (f *nodeFlags) given() (names []string) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			names = append(names, "--"+flag.Name)
		}
	})
	return names
}

// prepare makes the node's folder and imports its images, which must be there
// before its pods would try to pull them. The result lacks what comes from the server.
func (f *nodeFlags) prepare(ctx context.Context, cmd *cobra.Command, dir string, log *slog.Logger) (config node.Config, err error) {
	config = node.Config{Dir: nodeFolder.in(dir), Options: f.options, Log: log}
	if err = prepareDataDir(dir); err != nil {
		return config, err
	}
	if config.Name, err = node.Name(config.Dir, f.name); err != nil {
		return config, err
	}
	if config.Supervisor, err = superviseCommand(); err != nil {
		return config, err
	}
	if config.Images, err = image.Open(imagesFolder.in(dir), f.mirrors...); err != nil {
		return config, err
	}
	return config, importImages(ctx, cmd, config.Images, f.archives)
}
