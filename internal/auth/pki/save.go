package pki

import (
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Save writes the keys into a folder, from which Open and OpenFrontProxy then read them.
func (k Keys) Save(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, data := range map[string][]byte{general.file: k.Authority, frontProxy.file: k.FrontProxy} {
		if err := renameio.WriteFile(filepath.Join(dir, name), data, 0o600, renameio.WithTempDir(dir)); err != nil {
			return err
		}
	}
	return nil
}
