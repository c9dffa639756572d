//go:build linux

package network

import (
	"fmt"
	"testing"

	ct "github.com/proa-project/proa/internal/network/catalog/catalogtest"
)

func TestRelistDropsWhatWasDeletedMeanwhile(t *testing.T) {
	v := newView(Config{}, func() {}, func() {})
	services := v.services
	must(0, services.Replace([]any{ct.Service("kept"), ct.Service("missed")}, ""))
	<-services.listed
	must(0, services.Replace([]any{ct.Service("kept"), ct.Service("deleted")}, ""))
	must(0, services.Delete(ct.Service("deleted")))

	if got, want := fmt.Sprint(v.catalog.ServiceKeys()), "[ns/kept]"; got != want {
		t.Errorf("the catalog holds %s, want %s", got, want)
	}
}
