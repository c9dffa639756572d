package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/validation"
)

// fallbackName serves a machine whose host name cannot be a node's.
const fallbackName = "proa"

// Name returns the name of the node in dir. A new node takes the host's, and
// keeps it when that changes, since its pods are bound to it.
func Name(dir string) (string, error) {
	path := layout(dir).name()
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		hostname, _ := os.Hostname() // Without one the fallback applies.
		name := nameFor(hostname)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
		return name, renameio.WriteFile(path, []byte(name+"\n"), 0o600, renameio.WithTempDir(dir))
	}
	if err != nil {
		return "", err
	}
	name := strings.TrimSpace(string(saved))
	if !isValidName(name) {
		return "", fmt.Errorf("%s holds %q, which cannot be a node's name: correct the file or delete it", path, name)
	}
	return name, nil
}

func nameFor(hostname string) string {
	name := strings.ReplaceAll(strings.ToLower(hostname), "_", "-")
	short, _, _ := strings.Cut(name, ".")
	for _, candidate := range []string{name, short} {
		if isValidName(candidate) {
			return candidate
		}
	}
	return fallbackName
}

// isValidName also checks that the name fits the node's hostname label.
func isValidName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && len(validation.IsValidLabelValue(name)) == 0
}
