//go:build linux

package network

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/proa-project/proa/internal/network/catalog/catalogtest"
)

func TestRelistDropsWhatWasDeletedMeanwhile(t *testing.T) {
	v := newView()
	services := &sink[*corev1.Service]{set: v.catalog.SetService, keys: v.catalog.ServiceKeys, listed: v.hasServices}
	must(0, services.Replace([]any{ct.Service("kept"), ct.Service("missed")}, ""))
	<-v.hasServices
	must(0, services.Replace([]any{ct.Service("kept"), ct.Service("deleted")}, ""))
	must(0, services.Delete(ct.Service("deleted")))

	if got, want := fmt.Sprint(v.catalog.ServiceKeys()), "[ns/kept]"; got != want {
		t.Errorf("the catalog holds %s, want %s", got, want)
	}
}
