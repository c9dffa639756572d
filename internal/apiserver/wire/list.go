package wire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/store"
)

// WriteList writes a list one item at a time, so that a long one costs no more
// memory than a short one. YAML alone is built whole.
func (e Encoding) WriteList(w io.Writer, gvk schema.GroupVersionKind, meta metav1.ListMeta, items []store.Object) error {
	if e == YAML {
		var document bytes.Buffer
		if err := JSON.WriteList(&document, gvk, meta, items); err != nil {
			return err
		}
		converted, err := yaml.JSONToYAML(document.Bytes())
		if err == nil {
			_, err = w.Write(converted)
		}
		return err
	}
	// A bufio.Writer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, min(4<<10*(len(items)+1), 64<<10))
	write := writeJSONList
	if e == Protobuf {
		write = writeProtobufList
	}
	if err := write(out, gvk, meta, items); err != nil {
		return err
	}
	return out.Flush()
}

func writeJSONList(out *bufio.Writer, gvk schema.GroupVersionKind, meta metav1.ListMeta, items []store.Object) error {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	put := func(before string, value any) error {
		buffer.Reset()
		buffer.WriteString(before)
		if err := encoder.Encode(value); err != nil {
			return err
		}
		_, err := out.Write(bytes.TrimSuffix(buffer.Bytes(), []byte("\n")))
		return err
	}
	if err := put(string(appendTypeMeta(nil, gvk))+`,"metadata":`, meta); err != nil {
		return err
	}
	_, _ = out.WriteString(`,"items":[`)
	separator := ""
	for _, item := range items {
		if err := put(separator, item); err != nil {
			return err
		}
		separator = ","
	}
	_, err := out.WriteString("]}\n")
	return err
}

// The field numbers of the envelope, and those that all list types share.
const (
	envelopeTypeMeta, envelopeRaw = 1, 2
	listMetadata, listItems       = 1, 2
)

func writeProtobufList(out *bufio.Writer, gvk schema.GroupVersionKind, meta metav1.ListMeta, items []store.Object) error {
	total := protowire.SizeTag(listMetadata) + protowire.SizeBytes(meta.Size())
	for _, item := range items {
		total += protowire.SizeTag(listItems) + protowire.SizeBytes(item.(store.Message).Size())
	}
	typeMeta := runtime.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}
	buffer, err := appendMessage([]byte(store.ProtobufMagic), envelopeTypeMeta, &typeMeta)
	if err != nil {
		return err
	}
	buffer = protowire.AppendVarint(protowire.AppendTag(buffer, envelopeRaw, protowire.BytesType), uint64(total))
	if buffer, err = appendMessage(buffer, listMetadata, &meta); err != nil {
		return err
	}
	for _, item := range items {
		if _, err := out.Write(buffer); err != nil {
			return err
		}
		if buffer, err = appendMessage(buffer[:0], listItems, item.(store.Message)); err != nil {
			return err
		}
	}
	_, err = out.Write(buffer)
	return err
}

func appendMessage(data []byte, number protowire.Number, message store.Message) ([]byte, error) {
	size := message.Size()
	data = protowire.AppendVarint(protowire.AppendTag(data, number, protowire.BytesType), uint64(size))
	data = slices.Grow(data, size)[:len(data)+size]
	_, err := message.MarshalToSizedBuffer(data[len(data)-size:])
	return data, err
}
