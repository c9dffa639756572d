// Package static runs pods from a folder of manifests, with or without an API
// server, and shows each in the API as a mirror pod.
package static

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// maxManifest is the size of the largest object that the API takes.
const maxManifest = 3 << 20

func readManifest(path, node string) ([]*corev1.Pod, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxManifest+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxManifest:
		return nil, fmt.Errorf("the file is larger than %d bytes", maxManifest)
	case len(data) == 0: // as it is for a moment while an editor saves it
		return nil, errors.New("the file is empty")
	}
	return Parse(data, node)
}

// Parse returns the pods of a manifest in YAML or JSON, as a node runs them.
func Parse(data []byte, node string) (pods []*corev1.Pod, err error) {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop))
	documents := utilyaml.NewYAMLReader(bufio.NewReader(text))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return pods, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) == "null" {
			continue
		}
		pod, err := decode(document, node)
		if err != nil {
			return nil, err
		}
		pods = append(pods, pod)
	}
}

func decode(document []byte, node string) (*corev1.Pod, error) {
	var written corev1.Pod
	unknown, err := strictjson.UnmarshalStrict(document, &written)
	switch {
	case err == nil && (written.APIVersion != "v1" || written.Kind != "Pod"):
		return nil, fmt.Errorf("want apiVersion v1 and kind Pod, not %q and %q", written.APIVersion, written.Kind)
	case err != nil || len(unknown) > 0:
		return nil, errors.Join(append(unknown, err)...)
	case written.Name == "":
		return nil, errors.New("metadata.name is required")
	}
	pod := &corev1.Pod{Spec: written.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: written.Name + "-" + node, Namespace: cmp.Or(written.Namespace, corev1.NamespaceDefault),
		Labels: written.Labels, Annotations: written.Annotations, Generation: 1,
	}}
	pod.Spec.NodeName = node
	setDefaults(pod)
	return pod, validate(pod)
}
