package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const maxConfigBytes = 1 << 20

// readConfig reads a YAML or JSON file that holds one object of a kind. An
// unknown field is refused, since a misspelt one would weaken a setting unseen.
func readConfig[T any](path string, kind schema.GroupVersionKind) (*T, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	document, err := onlyDocument(text)
	if err != nil {
		return nil, errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	var head metav1.TypeMeta
	if json.UnmarshalCaseSensitivePreserveInts(document, &head) != nil || head.GroupVersionKind() != kind {
		return nil, fmt.Errorf("it must have apiVersion %s and kind %s", kind.GroupVersion(), kind.Kind)
	}
	config := new(T)
	doubts, err := json.UnmarshalStrict(document, config)
	return config, utilerrors.NewAggregate(append(doubts, err))
}

// readText returns a file as UTF-8, going by its byte order mark if it has one.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if cause := new(fs.PathError); errors.As(err, &cause) {
		return nil, cause.Err // the caller names the file
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxConfigBytes+1))
	if len(text) > maxConfigBytes {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return text, err
}

// onlyDocument returns, as JSON, the one YAML document that is not empty.
func onlyDocument(text []byte) (found []byte, _ error) {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		switch {
		case errors.Is(err, io.EOF) && found == nil:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, err
		case string(document) == "null":
		case found != nil:
			return nil, errors.New("it has more than one document")
		default:
			found = document
		}
	}
}
