// Package csi tests persistent storage from end to end: a server, an agent, real
// containers, and a CSI driver over gRPC. Stand-ins play the driver's sidecars,
// unless -sidecars names a folder with the real ones, as `make test-csi` does.
package csi
