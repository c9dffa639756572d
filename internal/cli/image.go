package cli

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
)

func newImage() *cobra.Command {
	var dir dataDir
	cmd := &cobra.Command{Use: "image", Short: "Manage the node's images"}
	dir.register(cmd)
	cmd.AddCommand(newImageImport(&dir), newImageList(&dir))
	return group(cmd)
}

func newImageImport(dir *dataDir) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE...",
		Short: "Import the images of `docker save` or OCI archives, whether the node runs or not",
		Args:  checkArgs(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, files []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			path, err := dir.path()
			if err != nil {
				return err
			}
			if err := prepareDataDir(path); err != nil {
				return err
			}
			store, err := image.Open(imagesFolder.in(path))
			if err != nil {
				return err
			}
			return importImages(ctx, cmd, store, files)
		},
	}
}

func importImages(ctx context.Context, cmd *cobra.Command, store *image.Store, files []string) error {
	for _, file := range files {
		report, finish := showProgress(cmd.ErrOrStderr())
		images, err := store.Import(ctx, file, report)
		finish()
		if err != nil {
			return err
		}
		for _, img := range images {
			fmt.Fprintf(cmd.OutOrStdout(), "Imported %s (%s)\n", img.Name, sizeOf(img))
		}
	}
	return nil
}

func newImageList(dir *dataDir) *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the images",
		Args:    checkArgs(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := dir.path()
			if err != nil {
				return err
			}
			images, err := listImages(path)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "NAME\tID\tSIZE")
			for _, img := range images {
				_, id, _ := strings.Cut(img.ID, ":")
				fmt.Fprintf(table, "%s\t%.12s\t%s\n", img.Name, id, sizeOf(img))
			}
			return table.Flush()
		},
	}
}

// listImages does not make a store where there is none.
func listImages(dataDir string) ([]runtime.Image, error) {
	if !exists(imagesFolder.markerIn(dataDir)) {
		return nil, nil
	}
	store, err := image.Open(imagesFolder.in(dataDir))
	if err != nil {
		return nil, err
	}
	return store.List()
}

func sizeOf(img runtime.Image) string { return fmt.Sprintf("% .1f", decor.SizeB1024(img.Size)) }
