//go:build linux

package network

import (
	"fmt"
	"testing"

	"github.com/proa-project/proa/internal/must"
	ct "github.com/proa-project/proa/internal/network/catalog/catalogtest"
)

func TestRelistDropsWhatWasDeletedMeanwhile(t *testing.T) {
	v := newView(Config{}, func() {}, func() {})
	services := v.services
	must.Have(0, services.Replace([]any{ct.Service("kept"), ct.Service("missed")}, ""))
	<-services.listed
	must.Have(0, services.Replace([]any{ct.Service("kept"), ct.Service("deleted")}, ""))
	must.Have(0, services.Delete(ct.Service("deleted")))

	if got, want := fmt.Sprint(v.catalog.ServiceKeys()), "[ns/kept]"; got != want {
		t.Errorf("the catalog holds %s, want %s", got, want)
	}
}
