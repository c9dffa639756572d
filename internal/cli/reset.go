package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/safefs"
)

func newReset() *cobra.Command {
	var (
		dir dataDir
		yes bool
	)
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Stop the pods, undo the node's changes to this machine, and offer to delete the data",
		Long: `Reset kills the pods of a stopped cluster and removes their links, rules, cgroups
and mounts. Then it asks whether to delete the cluster's objects, keys, volumes
and images. If they are kept, "proa up" starts the pods again.`,
		Args: checkArgs(cobra.NoArgs),
		// Signals are left alone: a reset may end at any point, and be run again.
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := dir.path()
			if err != nil {
				return err
			}
			return reset(cmd, path, yes)
		},
	}
	dir.register(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "delete the data without asking")
	return cmd
}

func reset(cmd *cobra.Command, dir string, yes bool) error {
	out := cmd.OutOrStdout()
	// A folder has only images if they were imported before the first start.
	hasCluster := cluster.IsDataDir(dir)
	if !hasCluster && !exists(imagesFolder.markerIn(dir)) {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return fmt.Errorf("%s is not a Proa data folder, and was left alone: name the right one with --data-dir", dir)
		}
		fmt.Fprintf(out, "There is nothing to reset in %s.\n", dir)
		return nil
	}

	var serverEntries []string
	if hasCluster {
		unlock, err := cluster.LockDataDir(dir)
		if err != nil {
			return err
		}
		defer unlock()
		serverEntries = cluster.DataEntries()
		if exists(nodeFolder.markerIn(dir)) {
			if err := node.Reset(cmd.Context(), nodeFolder.in(dir)); err != nil {
				return err
			}
			fmt.Fprintln(out, "Stopped the pods and removed their network, cgroups and mounts.")
		}
	}

	if !yes {
		agreed, err := ask(cmd, fmt.Sprintf("Delete the cluster's objects, keys, volumes and images in %s?", dir))
		if err != nil {
			return err
		}
		if !agreed {
			fmt.Fprintln(out, "Kept the data.")
			return nil
		}
	}
	if err := deleteData(dir, serverEntries); err != nil {
		return fmt.Errorf("some data is left, for another `proa reset`: %w", err)
	}
	fmt.Fprintln(out, "Deleted the data.")
	return nil
}

func ask(cmd *cobra.Command, question string) (bool, error) {
	fmt.Fprintf(cmd.OutOrStdout(), "%s [y/N] ", question)
	answers := bufio.NewScanner(cmd.InOrStdin())
	if !answers.Scan() {
		fmt.Fprintln(cmd.OutOrStdout())
		return false, errors.New("no answer came, so the data was kept: pass --yes to delete it")
	}
	answer := strings.ToLower(strings.TrimSpace(answers.Text()))
	return answer == "y" || answer == "yes", nil
}

// deleteData stops at the first failure. The files that mark a data folder come
// last, so what is left is still one.
func deleteData(dir string, serverEntries []string) error {
	for _, s := range []subfolder{nodeFolder, imagesFolder} {
		if err := s.remove(dir); err != nil {
			return err
		}
	}
	for _, name := range serverEntries {
		if err := safefs.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
