package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/history"
)

type historyFlags struct {
	queryFlags
	status bool
}

func newHistory() *cobra.Command {
	var flags historyFlags
	cmd := &cobra.Command{
		Use:   "history KIND/NAME",
		Short: "Show who changed an object, when, and how",
		Long: `History lists the changes to an object, oldest first, also after it has been
deleted. It needs the right to get the object, and never shows a Secret's values.`,
		Example: "  proa history -n shop deployment/web",
		Args:    checkArgs(cobra.RangeArgs(1, 2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, name, err := splitObject(args)
			if err == nil && name == "" {
				err = fmt.Errorf("%q is not KIND/NAME", kind)
			}
			if err != nil {
				return usageError(cmd, err)
			}
			return flags.show(cmd.Context(), cmd.OutOrStdout(), kind, name)
		},
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&flags.status, "status", false, "show changes to the status too")
	return cmd
}

func (f *historyFlags) show(ctx context.Context, out io.Writer, kind, name string) error {
	api, namespace, err := f.connect()
	if err != nil {
		return err
	}
	mapping, err := resolveKind(api, kind)
	if err != nil {
		return err
	}
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(api))
	if err != nil {
		return err
	}
	root, namespaced := "/apis", mapping.Scope.Name() == meta.RESTScopeNameNamespace
	if mapping.Resource.Group == "" {
		root = "/api"
	}
	get := func() *rest.Request {
		return client.Get().AbsPath(root, mapping.Resource.Group, mapping.Resource.Version).
			NamespaceIfScoped(namespace, namespaced).Resource(mapping.Resource.Resource).Name(name)
	}
	request := get()
	if f.status {
		request.Param(history.StatusParam, "true")
	}
	answer, err := history.Fetch(ctx, request)
	if err != nil {
		return err
	}
	title := strings.ToLower(mapping.GroupVersionKind.Kind) + "/" + name
	if namespaced {
		title += " in namespace " + namespace
	}
	// An object may just not have changed of late. A name that nothing has had is more likely a slip.
	if len(answer.Changes) == 0 {
		if err := get().Do(ctx).Error(); err != nil {
			return errors.New(strings.Join(append([]string{fmt.Sprintf("the history holds no change to %s: %v", title, err)}, answer.Notes...), "; "))
		}
	}
	if f.json {
		return printJSON(out, answer)
	}
	_, err = io.WriteString(out, answer.Text(title, time.Local))
	return err
}
