package proatest_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/proa-project/proa/proatest"
)

// t stands for the parameter of the test that an example belongs in.
var t *testing.T

// TestExamples runs the examples, which go test cannot give a *testing.T.
func TestExamples(test *testing.T) {
	t = test
	ExampleStart()
	ExampleWithPodFate()
}

func ExampleStart() {
	config := proatest.Start(t, proatest.WithCRDs("testdata/crds"), proatest.WithNodes(3))

	nodes, err := typedcorev1.NewForConfigOrDie(config).Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil || len(nodes.Items) != 3 {
		t.Fatalf("got %d nodes: %v", len(nodes.Items), err)
	}
}

func ExampleWithPodFate() {
	proatest.Start(t, proatest.WithPodFate(func(pod *corev1.Pod) proatest.Fate {
		switch pod.Spec.Containers[0].Image {
		case "app:broken":
			return proatest.Crash()
		case "migrate":
			return proatest.Exit(0, 100*time.Millisecond)
		default:
			return proatest.Ready()
		}
	}))
}
