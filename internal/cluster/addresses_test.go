package cluster_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/clustertest"
)

func addresses(pods, services string) (a cluster.Addresses) {
	for text := range strings.FieldsSeq(pods) {
		a.Pods = append(a.Pods, netip.MustParsePrefix(text))
	}
	for text := range strings.FieldsSeq(services) {
		a.Services = append(a.Services, netip.MustParsePrefix(text))
	}
	return a
}

func TestAddressPlans(t *testing.T) {
	for _, test := range []struct{ pods, services, want string }{
		{"", "", "1024 nodes"},
		{"10.128.0.0/11", "", "8192 nodes"},
		{"10.0.0.0/26", "", "1 nodes"},
		{"10.244.0.0/14 fd00:1::/56", "10.96.0.0/16 fd00:2::/112", "256 nodes"},
		{"10.244.0.1/14", "", "use 10.244.0.0/14"},
		{"10.96.0.0/12", "", "overlaps"},
		{"127.0.0.0/8", "", "unicast"},
		{"", "10.96.0.0/29", "too small"},
		{"10.1.0.0/16 10.2.0.0/16", "", "two ranges"},
		{"fd00:1::/56", "", "same address families"},
	} {
		plan, err := addresses(test.pods, test.services).Complete()
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(plan.MaxNodes(), " nodes")
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestAClusterKeepsItsServiceRangeAndMayGainAFamily(t *testing.T) {
	config := cluster.Config{DataDir: t.TempDir(), Addresses: addresses("", "172.20.0.0/16")}
	if err := clustertest.StartWith(t, config).Close(); err != nil {
		t.Fatal(err)
	}

	config.Addresses = cluster.Addresses{}
	if _, err := cluster.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "--service-cidr 172.20.0.0/16") {
		t.Fatalf("with another range: %v", err)
	}

	config.Addresses = addresses("10.244.0.0/14 fd00:1::/56", "172.20.0.0/16 fd00:2::/112")
	c := clustertest.StartWith(t, config)
	service, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "both"},
		Spec:       corev1.ServiceSpec{IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack), Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if ips := service.Spec.ClusterIPs; !strings.HasPrefix(ips[0], "172.20.") || !strings.HasPrefix(ips[1], "fd00:2::") || c.Settings().DNS.String() != "172.20.0.10" {
		t.Errorf("got the addresses %v, and DNS at %v", ips, c.Settings().DNS)
	}
}
