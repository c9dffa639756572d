package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
)

func newRestore() *cobra.Command {
	var (
		dir    dataDir
		etcd   etcdFlags
		config cluster.RestoreConfig
	)
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup, or an etcd snapshot of Kubernetes",
		Long: `Restore loads FILE into an empty data folder, or with --etcd-servers into an
empty etcd. Start the servers afterwards.`,
		Args: checkArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			ctx, stop := interruptible(cmd)
			defer stop()
			config.File = args[0]
			if config.Etcd, err = etcd.complete(cmd); err != nil {
				return err
			}
			target := "etcd"
			if len(config.Etcd.Servers) == 0 {
				config.DataDir, err = dir.path()
				target = config.DataDir
			} else if cmd.Flags().Changed("data-dir") {
				err = errors.New("give either --data-dir or --etcd-servers")
			}
			if err != nil {
				return err
			}
			restored, err := cluster.Restore(ctx, config)
			if err == nil {
				reportRestore(cmd.OutOrStdout(), restored, target, config.EncryptionFile)
			}
			return err
		},
	}
	dir.register(cmd)
	etcd.register(cmd)
	cmd.Flags().StringVar(&config.EncryptionFile, "encryption-provider-config", "", "read and store encrypted objects as the EncryptionConfiguration in `FILE` says")
	cmd.Flags().BoolVar(&config.DropUnreadable, "drop-unreadable", false, "leave out the objects that Proa cannot hold, instead of refusing the file")
	return cmd
}

func reportRestore(out io.Writer, restored cluster.Restored, target, encryptionFile string) {
	fmt.Fprintf(out, "Restored %d objects into %s.\n", len(restored.Records), target)
	for _, line := range restored.Unreadable {
		fmt.Fprintf(out, "Dropped: %s.\n", line)
	}
	if len(restored.Skipped) > 0 {
		fmt.Fprintf(out, "Left out the old servers' own state: %s.\n", strings.Join(restored.Skipped, ", "))
	}
	if restored.NewKeys {
		fmt.Fprintf(out, "A snapshot has no keys, so the cluster has a new CA. Old kubeconfigs and ServiceAccount tokens no longer work, "+
			"and nodes must join again. %d token Secrets get new tokens.\n", restored.Tokens)
	}
	switch ranges := strings.Join(restored.ServiceRanges, ","); ranges {
	case cluster.ServiceCIDR:
	case "":
		fmt.Fprintln(out, "The file names no Service range: start the server with the old one in --service-cidr.")
	default:
		fmt.Fprintf(out, "Start the server with --service-cidr %s.\n", ranges)
	}
	if encryptionFile != "" {
		fmt.Fprintf(out, "Start the server with --encryption-provider-config %s.\n", encryptionFile)
	}
}
