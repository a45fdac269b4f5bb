package syzencoder

import (
	"context"
	"errors"
	"math/rand"
	"sync"
	"time"
)

// A request holds up to this many programs, and takes no more once it has this many bytes.
const (
	batchPrograms = 256
	batchBytes    = 1 << 20
	reportBytes   = 64 << 10 // of examples: storing more at once holds a core that predictions need
)

var (
	// ErrPaused is why a program runs unasked, for a while after the daemon was away, slow or busy.
	ErrPaused = errors.New("syzencoder: not asking for now, since the last request failed")
	// ErrClosed is why a program runs after Close.
	ErrClosed = errors.New("syzencoder: the filter is closed")
)

// Options configure a Filter. Start from DefaultOptions.
type Options struct {
	// Waypoints are as for [Client.Submit].
	Waypoints []string
	// Explore is the share of skipped programs to run regardless. Without them, a classifier would
	// never hear of its misses. Each is reported with a weight of 1/Explore.
	Explore float64
	// Timeout is the longest that Decide takes.
	Timeout time.Duration
	// Pause is how long to leave alone a daemon that was away, slow or busy.
	Pause time.Duration
	// Requests is how many requests for predictions may be under way. Calls that come meanwhile
	// share the next.
	Requests int
	// QueueBytes bounds the examples that wait to be sent. Its last quarter is kept for positives.
	QueueBytes int
	// ReportEvery is how long examples gather before they are sent.
	ReportEvery time.Duration
	// OnError, if set, hears of each failure to send examples, on the goroutine that sends them.
	OnError func(error)
}

// DefaultOptions suit a daemon on the fuzzer's host that serves scout.
func DefaultOptions() Options {
	return Options{
		Explore:     0.1,
		Timeout:     100 * time.Millisecond,
		Pause:       time.Second,
		Requests:    2,
		QueueBytes:  32 << 20,
		ReportEvery: 250 * time.Millisecond,
	}
}

// Stats count what a Filter has done.
type Stats struct {
	Decided  int // calls of Decide
	Skipped  int // of those, programs left out
	Explored int // programs that ran although the classifier would skip them
	Failed   int // programs that ran for want of a prediction

	Reported int // examples that the daemon has stored
	Dropped  int // examples that found the queue full, or were still in it at Close
	Refused  int // examples that the daemon will not take
}

// A Filter tells a fuzzer which programs to run, and teaches one classifier what came of them. It is
// safe for concurrent use.
type Filter struct {
	client     *Client
	classifier string
	options    Options

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	questions chan question // unbuffered: the callers that wait are the queue
	hurry     chan struct{} // Flush cuts ReportEvery short

	mu          sync.Mutex
	stats       Stats
	random      *rand.Rand
	pausedUntil time.Time
	queue       exampleQueue
	explored    recentPrograms
}

// NewFilter does not contact the daemon, which may start later. Close the filter when done.
func NewFilter(client *Client, classifier string, options Options) (*Filter, error) {
	if !(options.Explore >= 0 && options.Explore <= 1) {
		return nil, errors.New("syzencoder: Explore must be from 0 to 1")
	}
	if options.Timeout <= 0 || options.Pause <= 0 || options.Requests <= 0 ||
		options.QueueBytes <= 0 || options.ReportEvery <= 0 {
		return nil, errors.New("syzencoder: times and sizes must be above 0; start from DefaultOptions")
	}
	f := &Filter{
		client:     client,
		classifier: classifier,
		options:    options,
		questions:  make(chan question),
		hurry:      make(chan struct{}, 1),
		random:     rand.New(rand.NewSource(time.Now().UnixNano())),
		queue:      exampleQueue{progress: make(chan struct{})},
		explored:   newRecentPrograms(),
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.start(f.sendExamples)
	for i := 0; i < options.Requests; i++ {
		f.start(f.sendQuestions)
	}
	return f, nil
}

func (f *Filter) start(work func()) {
	f.workers.Add(1)
	go func() {
		defer f.workers.Done()
		work()
	}()
}

// Close sends what examples it can until ctx ends, and stops the filter. It fails if any were left.
func (f *Filter) Close(ctx context.Context) error {
	f.mu.Lock()
	f.queue.closed = true
	f.mu.Unlock()

	err := f.Flush(ctx)
	f.cancel()
	f.workers.Wait()

	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Dropped += len(f.queue.examples)
	f.queue.pop(len(f.queue.examples))
	return err
}

// Stats returns the counts so far.
func (f *Filter) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}
