package apiserver

import (
	"bytes"
	"cmp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/apiserver/wire"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/store"
)

// table lays out objects as `kubectl get` prints them.
func (c *call) table(listMeta metav1.ListMeta, objects []store.Object) (*metav1.Table, error) {
	include := cmp.Or(metav1.IncludeObjectPolicy(c.query.Get("includeObject")), metav1.IncludeMetadata)
	if include != metav1.IncludeNone && include != metav1.IncludeMetadata && include != metav1.IncludeObject {
		return nil, apierrors.NewBadRequest("includeObject must be None, Metadata or Object")
	}
	if c.route.kind == nil && c.route.verbs["list"] == nil {
		return nil, errNotAcceptable("the resource " + c.route.GroupResource().String() + " cannot be shown as a table")
	}
	columns := []kinds.Column[store.Object]{kinds.NameColumn[store.Object](), kinds.CreatedAtColumn[store.Object]()}
	if c.route.servesKind() {
		columns = c.route.kind.Columns
	} else if c.route.columns != nil {
		columns = c.route.columns
	}

	shown, err := c.route.show(objects)
	if err != nil {
		return nil, err
	}
	if c.route.custom() != nil {
		objects = shown // each version has its own columns
	}

	table := &metav1.Table{ListMeta: listMeta, Rows: make([]metav1.TableRow, len(objects))}
	for _, column := range columns {
		table.ColumnDefinitions = append(table.ColumnDefinitions, column.TableColumnDefinition)
	}
	now := c.Clock.Now()
	for i, object := range objects {
		row := &table.Rows[i]
		for _, column := range columns {
			row.Cells = append(row.Cells, column.Cell(object, now))
		}
		switch include {
		case metav1.IncludeMetadata:
			row.Object.Raw, err = wire.JSON.Encode(wire.Metadata, metadataOf(object))
		case metav1.IncludeObject:
			row.Object.Raw, err = wire.JSON.Encode(c.route.gvk, shown[i])
		}
		if err != nil {
			return nil, err
		}
		row.Object.Raw = bytes.TrimSpace(row.Object.Raw)
	}
	return table, nil
}

// metadataOf returns an object's metadata, sharing its maps and slices.
func metadataOf(object store.Object) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: *object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)}
}
