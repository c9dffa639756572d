package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/store"
)

// envelope is a stored value whose kind is known, in protobuf or JSON.
type envelope struct {
	gvk      schema.GroupVersionKind
	body     []byte
	protobuf bool
}

func openEnvelope(value []byte) (envelope, error) {
	if data, ok := bytes.CutPrefix(value, []byte(store.ProtobufMagic)); ok {
		var unknown runtime.Unknown
		err := unknown.Unmarshal(data)
		return envelope{unknown.GroupVersionKind(), unknown.Raw, true}, err
	}
	var meta runtime.TypeMeta
	if json.Unmarshal(value, &meta) != nil || meta.Kind == "" {
		return envelope{}, errors.New("not a Kubernetes object in protobuf or JSON")
	}
	return envelope{meta.GroupVersionKind(), value, false}, nil
}

func (e envelope) into(object store.Object) error {
	defer object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if e.protobuf {
		return object.(store.Message).Unmarshal(e.body)
	}
	return kjson.Unmarshal(e.body, object)
}

// builtin returns an envelope's object in the form that Proa stores. Like
// upstream as it reads, it fills in defaults that are newer than the object.
func (e envelope) builtin(served *kinds.Set) (*store.Resource, store.Object, error) {
	if e.gvk == crdv1beta1.SchemeGroupVersion.WithKind("CustomResourceDefinition") {
		definition, err := e.oldDefinition()
		return served.Of(definition).Storage, definition, err
	}
	i := slices.IndexFunc(served.Served(), func(kind *kinds.Kind) bool { return kind.GroupVersionKind() == e.gvk })
	if i < 0 {
		return nil, nil, fmt.Errorf("%s of %s, which Proa lacks", e.gvk.Kind, e.gvk.GroupVersion())
	}
	kind := served.Served()[i]
	object := kind.New()
	if err := e.into(object); err != nil {
		return nil, nil, fmt.Errorf("a damaged %s", e.gvk.Kind)
	}
	kind.Default(object)
	object, err := kind.Keep(object)
	return kind.Stored().Storage, object, err
}

// oldDefinition converts from v1beta1, which upstream still stores.
func (e envelope) oldDefinition() (*crdv1.CustomResourceDefinition, error) {
	var (
		old      crdv1beta1.CustomResourceDefinition
		internal apiextensions.CustomResourceDefinition
		current  crdv1.CustomResourceDefinition
	)
	if err := e.into(&old); err != nil {
		return &current, fmt.Errorf("a damaged %s", e.gvk.Kind)
	}
	crdv1beta1.SetObjectDefaults_CustomResourceDefinition(&old)
	if err := crdv1beta1.Convert_v1beta1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&old, &internal, nil); err != nil {
		return &current, err
	}
	return &current, crdv1.Convert_apiextensions_CustomResourceDefinition_To_v1_CustomResourceDefinition(&internal, &current, nil)
}

// folderOf returns the first parts of a key below the root: a group and a resource, or a resource and a namespace.
func folderOf(key string) (first, both string) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(key, store.Root), "/")
	second, _, _ := strings.Cut(rest, "/")
	return first, first + "/" + second
}
