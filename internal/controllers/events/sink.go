package events

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/proa-project/proa/internal/registry"
)

const (
	queueLength = 1000
	histories   = 4096
	// writers is low so that, under load, events give way to the work they tell of.
	writers = 4
)

// Sink writes the events of its recorders.
type Sink struct {
	clock clock.PassiveClock
	log   *slog.Logger
	ready chan struct{}

	mu        sync.Mutex // guards the fields below and every series
	histories *lru.Cache // of *history, by subject
	queue     []*series
	serial    int64
}

// series is one Event object: the occurrences of one message, or of similar ones.
type series struct {
	recorder          *Recorder
	about             corev1.ObjectReference
	eventType, reason string
	combined          bool
	serial            int64

	message     string
	count       int32
	first, last time.Time
	queued      bool
}

// NewSink returns a sink, which writes while its Run does.
func NewSink(clock clock.PassiveClock, log *slog.Logger) *Sink {
	return &Sink{clock: clock, log: log, ready: make(chan struct{}, 1), histories: lru.New(histories)}
}

// Run writes events until ctx ends.
func (s *Sink) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.ready:
		}
		// A series is in a batch once, and batches do not overlap, so the writes
		// to one event stay in order.
		var batch errgroup.Group
		batch.SetLimit(writers)
		for _, event := range s.take() {
			if ctx.Err() != nil {
				break
			}
			batch.Go(func() error { return write(ctx, event.recorder.client, event.object()) })
		}
		if err := batch.Wait(); err != nil && ctx.Err() == nil {
			s.log.Debug("an event was dropped", "error", err)
		}
	}
}

// take empties the queue, and returns copies of its series.
func (s *Sink) take() []series {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := make([]series, len(s.queue))
	for i, event := range s.queue {
		event.queued = false
		taken[i] = *event
	}
	s.queue = nil
	return taken
}

func (s *Sink) enqueue(event *series) {
	if !event.queued {
		event.queued, s.queue = true, append(s.queue, event)
	}
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

func (s *Sink) historyOf(key subject) *history {
	if known, ok := s.histories.Get(key); ok {
		return known.(*history)
	}
	h := &history{allowance: rate.NewLimiter(rate.Every(refill), burst)}
	s.histories.Add(key, h)
	return h
}

// nextSerial returns the time in nanoseconds, raised if need be to be unique.
// Names end in it, so a list shows an object's events in order.
func (s *Sink) nextSerial(now time.Time) int64 {
	s.serial = max(s.serial+1, now.UnixNano())
	return s.serial
}

func write(ctx context.Context, client *registry.Client, event *corev1.Event) error {
	if event.Count > 1 {
		_, err := registry.Amend(ctx, client, event, "", func(stored *corev1.Event) {
			stored.Count, stored.Message, stored.LastTimestamp = event.Count, event.Message, event.LastTimestamp
		})
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	_, err := registry.Create(ctx, client, event)
	return err
}

func (s *series) object() *corev1.Event {
	suffix := "." + strconv.FormatInt(s.serial, 16)
	stem := s.about.Name[:min(len(s.about.Name), validation.DNS1123SubdomainMaxLength-len(suffix))]
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(s.about.Namespace, metav1.NamespaceDefault),
			Name:      strings.TrimRight(stem, ".-") + suffix,
		},
		InvolvedObject: s.about, Type: s.eventType, Reason: s.reason, Message: s.message,
		Count: s.count, FirstTimestamp: metav1.NewTime(s.first), LastTimestamp: metav1.NewTime(s.last),
		Source: corev1.EventSource{Component: s.recorder.component}, ReportingController: s.recorder.component,
	}
	if s.combined {
		event.Message = combinedNote + s.message
	}
	return event
}
