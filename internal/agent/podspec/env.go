package podspec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// Objects returns the data of objects in a pod's namespace, or the API's NotFound.
type Objects interface {
	ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error)
	Secret(ctx context.Context, name string) (*corev1.Secret, error)
}

// Env is a container's variables by name.
type Env map[string]string

// NewEnv computes a container's variables. Each source overrides those before
// it: the Services' variables, envFrom, env.
func NewEnv(ctx context.Context, c *corev1.Container, services Env, downward Downward, objects Objects, files Files) (Env, error) {
	env := Env{}
	maps.Copy(env, services)
	sources := envSources{objects, downward.Pod.Namespace, map[envSource]Env{}}

	for _, from := range c.EnvFrom {
		var data Env
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			data, err = sources.all(ctx, envSource{kindConfigMap, ref.Name}, ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			data, err = sources.all(ctx, envSource{kindSecret, ref.Name}, ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = value
		}
	}

	for _, v := range c.Env {
		value, found := "", true
		var err error
		switch from := v.ValueFrom; {
		case from == nil || v.Value != "":
			value = env.Expand(v.Value)
		case from.FieldRef != nil:
			value, err = downward.Field(from.FieldRef.FieldPath)
		case from.ResourceFieldRef != nil:
			value, err = downward.Resource(c.Name, from.ResourceFieldRef)
		case from.ConfigMapKeyRef != nil:
			ref := from.ConfigMapKeyRef
			value, found, err = sources.one(ctx, envSource{kindConfigMap, ref.Name}, ref.Key, ref.Optional)
		case from.SecretKeyRef != nil:
			ref := from.SecretKeyRef
			value, found, err = sources.one(ctx, envSource{kindSecret, ref.Name}, ref.Key, ref.Optional)
		case from.FileKeyRef != nil:
			value, found, err = files.value(from.FileKeyRef)
		default:
			err = errors.New("variable " + v.Name + " has an unsupported source")
		}
		if err != nil {
			return nil, err
		}
		if found {
			env[v.Name] = value
		}
	}

	// Caught here, because an OCI runtime's own complaint quotes the value.
	for name, value := range env {
		if strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("the value of variable %s contains a NUL byte", name)
		}
	}
	return env, nil
}

// List returns the variables as NAME=value, sorted by name.
func (e Env) List() []string {
	list := slices.Sorted(maps.Keys(e))
	for i, name := range list {
		list[i] = name + "=" + e[name]
	}
	return list
}

// Expand replaces each $(NAME) that is defined by its value, and $$ by $.
func (e Env) Expand(text string) string {
	return expand(text, func(name string) (string, bool) {
		value, defined := e[name]
		return value, defined
	})
}

// SubPath returns the part of a volume that a mount selects. A variable without
// a value is an error, as the mount would show more than was meant.
func (e Env) SubPath(mount corev1.VolumeMount) (string, error) {
	var missing []string
	expanded := expand(mount.SubPathExpr, func(name string) (string, bool) {
		if e[name] == "" {
			missing = append(missing, name)
		}
		return e[name], true
	})
	if len(missing) > 0 {
		return "", fmt.Errorf("missing value for %s", strings.Join(missing, ", "))
	}
	return cmp.Or(expanded, mount.SubPath), nil
}

func expand(text string, lookUp func(name string) (value string, defined bool)) string {
	var out strings.Builder
	lastClose := strings.LastIndexByte(text, ')') // spares an unclosed "$(" the search
	for i := 0; i < len(text); {
		switch rest := text[i:]; {
		case strings.HasPrefix(rest, "$$"):
			out.WriteByte('$')
			i += len("$$")
		case strings.HasPrefix(rest, "$(") && i < lastClose:
			reference := rest[:strings.IndexByte(rest, ')')+1]
			value, defined := lookUp(reference[len("$(") : len(reference)-1])
			if !defined {
				value = reference
			}
			out.WriteString(value)
			i += len(reference)
		default:
			out.WriteByte(text[i])
			i++
		}
	}
	return out.String()
}

// ExpandAll expands each of the texts into a new slice.
func (e Env) ExpandAll(texts []string) []string {
	expanded := slices.Clone(texts)
	for i, text := range texts {
		expanded[i] = e.Expand(text)
	}
	return expanded
}

// AddService adds the variables that describe a Service, in Docker's link format too.
func (e Env) AddService(name, clusterIP string, ports []corev1.ServicePort) {
	upper := func(s string) string { return strings.ToUpper(strings.ReplaceAll(s, "-", "_")) }
	prefix := upper(name)
	e[prefix+"_SERVICE_HOST"] = clusterIP
	for i, port := range ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(cmp.Or(port.Protocol, corev1.ProtocolTCP)))
		url := protocol + "://" + net.JoinHostPort(clusterIP, number)
		if i == 0 {
			e[prefix+"_SERVICE_PORT"], e[prefix+"_PORT"] = number, url
		}
		if port.Name != "" {
			e[prefix+"_SERVICE_PORT_"+upper(port.Name)] = number
		}
		link := prefix + "_PORT_" + number + "_" + upper(protocol)
		e[link], e[link+"_PROTO"], e[link+"_PORT"], e[link+"_ADDR"] = url, protocol, number, clusterIP
	}
}

const (
	kindConfigMap = "ConfigMap"
	kindSecret    = "Secret"
)

type envSource struct{ kind, name string }

// envSources reads each object once, so that a container sees one version of it.
type envSources struct {
	objects   Objects
	namespace string
	read      map[envSource]Env
}

func (s envSources) all(ctx context.Context, source envSource, optional *bool) (Env, error) {
	data, ok := s.read[source]
	if ok {
		return data, nil
	}
	data, err := s.fetch(ctx, source)
	switch {
	case err == nil:
		s.read[source] = data
	case apierrors.IsNotFound(err) && ptr.Deref(optional, false):
		err = nil
	}
	return data, err
}

func (s envSources) one(ctx context.Context, source envSource, key string, optional *bool) (value string, found bool, err error) {
	data, err := s.all(ctx, source, optional)
	value, found = data[key]
	if err == nil && !found && !ptr.Deref(optional, false) {
		err = fmt.Errorf("couldn't find key %s in %s %s/%s", key, source.kind, s.namespace, source.name)
	}
	return value, found, err
}

func (s envSources) fetch(ctx context.Context, source envSource) (Env, error) {
	if source.kind == kindConfigMap {
		configMap, err := s.objects.ConfigMap(ctx, source.name)
		if err != nil {
			return nil, err
		}
		return configMap.Data, nil
	}
	secret, err := s.objects.Secret(ctx, source.name)
	if err != nil {
		return nil, err
	}
	data := make(Env, len(secret.Data))
	for key, value := range secret.Data {
		data[key] = string(value)
	}
	return data, nil
}
