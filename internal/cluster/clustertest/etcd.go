package clustertest

import (
	"testing"

	"github.com/proa-project/proa/internal/cluster"
)

// OnEtcd returns the configuration of a server that shares the etcd at some URLs.
func OnEtcd(t testing.TB, urls ...string) cluster.Config {
	config := cluster.Config{Etcd: cluster.EtcdConfig{Token: "the secret of " + t.Name()}}
	config.Etcd.Servers = urls
	return config
}
