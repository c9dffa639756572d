package apiserver

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/apiserver/wire"
	"github.com/proa-project/proa/internal/kinds"
)

func podRoutes(pods *kinds.Kind) []*route {
	log := routeOf(pods, "log", verbs{"get": (*call).log})
	exec := routeOf(pods, "exec", verbs{"get": (*call).exec, "create": (*call).exec}).carrying(corev1.SchemeGroupVersion, new(corev1.PodExecOptions))
	log.raw, exec.raw = true, true
	return []*route{
		routeOf(pods, "binding", verbs{"create": (*call).bind}).carrying(corev1.SchemeGroupVersion, new(corev1.Binding)),
		log, exec,
	}
}

func (c *call) bind() error {
	binding := new(corev1.Binding)
	if err := cmp.Or(c.checkOptions("CreateOptions"), c.decode(binding)); err != nil {
		return err
	}
	if err := c.Registry.Bind(c.ctx, c.request(), binding); err != nil {
		return err
	}
	return c.replyAs(http.StatusCreated, wire.Status, &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated})
}

func (c *call) log() error {
	pod, container, err := c.container()
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		c.w.WriteHeader(http.StatusNoContent) // it has not run, so it has said nothing
		return nil
	}
	query := url.Values{}
	for _, name := range []string{"follow", "previous", "sinceSeconds", "sinceTime", "timestamps", "tailLines", "limitBytes"} {
		if value := c.query.Get(name); value != "" {
			query.Set(name, value)
		}
	}
	c.forward(pod.Spec.NodeName, "/containerLogs/"+pod.Namespace+"/"+pod.Name+"/"+container, query)
	return nil
}

func (c *call) exec() error {
	// A WebSocket starts with a GET, but the right to read must not run commands.
	access := accessOf(c.info, c.query)
	access.Verb = "create"
	if err := c.authorize(access); err != nil {
		return err
	}
	pod, container, err := c.container()
	switch {
	case err != nil:
		return err
	case pod.Spec.NodeName == "":
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	case len(c.query[corev1.ExecCommandParam]) == 0:
		return apierrors.NewBadRequest("a command must be given")
	}
	query := url.Values{corev1.ExecCommandParam: c.query[corev1.ExecCommandParam]}
	for ours, nodes := range map[string]string{
		"stdin": corev1.ExecStdinParam, "stdout": corev1.ExecStdoutParam, "stderr": corev1.ExecStderrParam, "tty": corev1.ExecTTYParam,
	} {
		if value := c.query.Get(ours); value != "" && value != "0" && !strings.EqualFold(value, "false") {
			query.Set(nodes, "1")
		}
	}
	c.forward(pod.Spec.NodeName, "/exec/"+pod.Namespace+"/"+pod.Name+"/"+container, query)
	return nil
}

// container returns the call's pod, and which of its containers is meant.
func (c *call) container() (*corev1.Pod, string, error) {
	object, err := c.stored()
	if err != nil {
		return nil, "", err
	}
	pod := object.(*corev1.Pod)
	var names []string
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, container.Name)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		names = append(names, container.Name)
	}
	switch name := c.query.Get("container"); {
	case name == "" && len(pod.Spec.Containers) == 1:
		return pod, names[0], nil
	case name == "":
		return nil, "", apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: %v", pod.Name, names))
	case !slices.Contains(names, name):
		return nil, "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", name, pod.Name))
	default:
		return pod, name, nil
	}
}
