// Proa is Kubernetes in one program.
package main

import (
	"os"

	"github.com/proa-project/proa/internal/cli"
)

func main() { os.Exit(cli.Main()) }
