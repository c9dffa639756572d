package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/agent/podspec"
	"github.com/proa-project/proa/internal/agent/volume"
)

// Bounds on the age at which a token is replaced. The lower one keeps a clock
// that is ahead of the server's from causing a loop.
const (
	minTokenAge = time.Minute
	maxTokenAge = 24 * time.Hour
)

// SyncVolumes sets up a pod's volumes or brings them up to date. Call it again
// when it calls changed, and at refresh unless that is zero.
func (h *Host) SyncVolumes(ctx context.Context, pod *corev1.Pod, changed func()) (refresh time.Time, err error) {
	h.mu.Lock()
	if h.tokens[pod.UID] == nil {
		h.tokens[pod.UID] = map[tokenKey]token{}
	}
	sources := &podSources{h, pod, changed, h.tokens[pod.UID]}
	h.mu.Unlock()

	var errs []error
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		if err := h.syncVolume(ctx, pod, v, sources); err != nil {
			errs = append(errs, fmt.Errorf("volume %q: %w", v.Name, err))
		}
	}
	for _, t := range sources.tokens {
		if refresh.IsZero() || t.refresh.Before(refresh) {
			refresh = t.refresh
		}
	}
	return refresh, errors.Join(errs...)
}

func (h *Host) syncVolume(ctx context.Context, pod *corev1.Pod, v *corev1.Volume, sources volume.Sources) error {
	switch {
	case v.HostPath != nil:
		return volume.HostPath(v.HostPath)
	case v.EmptyDir != nil:
		return h.volumes.EmptyDir(pod, v, cmp.Or(podspec.PodResources(pod).MemoryLimitBytes, h.capacity.Memory().Value()))
	case volume.Projection(v) != nil:
		return h.volumes.Project(ctx, v, h.downward(pod, nil), sources)
	default:
		return errors.New("its type is not supported")
	}
}

// tokenKey tells a pod's tokens apart.
type tokenKey struct {
	audience string
	seconds  int64
}

type token struct {
	value   string
	refresh time.Time
}

// podSources implements volume.Sources for one pod.
type podSources struct {
	host    *Host
	pod     *corev1.Pod
	changed func()
	tokens  map[tokenKey]token
}

func (s *podSources) ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	object, err := s.host.watches.get(ctx, objectKey{configMaps, s.pod.Namespace, name}, s.pod.UID, s.changed)
	configMap, _ := object.(*corev1.ConfigMap)
	return configMap, err
}

func (s *podSources) Secret(ctx context.Context, name string) (*corev1.Secret, error) {
	object, err := s.host.watches.get(ctx, objectKey{secrets, s.pod.Namespace, name}, s.pod.UID, s.changed)
	secret, _ := object.(*corev1.Secret)
	return secret, err
}

// Token returns a token bound to the pod. It is replaced after 80% of its life.
func (s *podSources) Token(ctx context.Context, projection *corev1.ServiceAccountTokenProjection) (string, error) {
	key := tokenKey{projection.Audience, ptr.Deref(projection.ExpirationSeconds, 0)}
	now := s.host.config.Clock.Now()
	if t, ok := s.tokens[key]; ok && now.Before(t.refresh) {
		return t.value, nil
	}

	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: projection.ExpirationSeconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: s.pod.Name, UID: s.pod.UID},
	}}
	if projection.Audience != "" {
		request.Spec.Audiences = []string{projection.Audience}
	}
	accounts := s.host.config.Client.ServiceAccounts(s.pod.Namespace)
	answer, err := accounts.CreateToken(ctx, s.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("request a token: %w", err)
	}
	age := answer.Status.ExpirationTimestamp.Sub(now) / 5 * 4
	s.tokens[key] = token{answer.Status.Token, now.Add(min(max(age, minTokenAge), maxTokenAge))}
	return answer.Status.Token, nil
}
