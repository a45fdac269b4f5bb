package syzencoder

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

const (
	// For each drawing goroutine. More would wait longer, and be chosen on older knowledge.
	leastReady = 12
	batchDraws = 32

	requestTimeout = 10 * time.Second // only bounds a hang, as the fuzzer waits for no request
	failurePause   = time.Second
)

// A Fuzzer is what a Chooser needs of one whose programs have the type P. Several goroutines call
// its functions at once.
type Fuzzer[P any] struct {
	Draw      func() P // makes a mutant as the fuzzer would
	Serialize func(P) []byte
	OnError   func(error) // hears of a failure once, however long it lasts
}

// A Chooser draws several mutants for each that a fuzzer runs, and keeps those that a campaign
// expects to find new coverage. It draws and asks in the background, so no method waits for the
// daemon. It is safe for concurrent use.
type Chooser[P any] struct {
	client   *Client
	campaign string
	fuzzer   Fuzzer[P]
	wanted   int // ready programs, below which it draws
	hungry   chan struct{}

	mu        sync.Mutex
	ready     []P
	displaced []P // the fuzzer's own, which compete with the drawn ones
	costs     costMeter
	outcomes  outcomes
	failures  map[string]string // the cause, for each kind of request that fails now
}

// NewChooser starts one that works until ctx ends. The daemon may start later.
func NewChooser[P any](ctx context.Context, client *Client, campaign string, fuzzer Fuzzer[P]) *Chooser[P] {
	drawers := (runtime.NumCPU() + 3) / 4
	c := &Chooser[P]{
		client:   client,
		campaign: campaign,
		fuzzer:   fuzzer,
		wanted:   leastReady * drawers,
		hungry:   make(chan struct{}, drawers),
		costs:    costMeter{cores: runtime.NumCPU()},
		outcomes: newOutcomes(),
		failures: map[string]string{},
	}
	for i := 0; i < drawers; i++ {
		go c.keepDrawing(ctx)
	}
	go c.keepReporting(ctx)
	return c
}

// Count notes an execution of any kind. From their rate follows how many draws one is worth.
func (c *Chooser[P]) Count() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.costs.countExecution(time.Now())
}

// Swap returns the program to run in place of a mutant. That is the mutant itself if no chosen one
// is ready, as when the daemon is away.
func (c *Chooser[P]) Swap(mutant P) P {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.ready) <= c.wanted {
		select {
		case c.hungry <- struct{}{}:
		default:
		}
	}
	if len(c.ready) == 0 {
		return mutant
	}
	chosen := c.ready[0]
	c.ready, c.displaced = c.ready[1:], append(c.displaced, mutant)
	return chosen
}

func (c *Chooser[P]) keepDrawing(ctx context.Context) {
	for {
		select {
		case <-c.hungry:
			for ctx.Err() == nil && c.refill(ctx) {
			}
		case <-ctx.Done():
			return
		}
	}
}

// refill asks about one batch, unless enough programs are ready.
func (c *Chooser[P]) refill(ctx context.Context) bool {
	c.mu.Lock()
	if len(c.ready) >= c.wanted {
		c.mu.Unlock()
		return false
	}
	batch, own, cost := c.displaced, len(c.displaced), c.costs.cost()
	c.displaced = nil
	c.mu.Unlock()

	start := time.Now()
	for len(batch) < batchDraws {
		batch = append(batch, c.fuzzer.Draw())
	}
	texts, runs := make([]string, len(batch)), make([]bool, len(batch))
	for i, program := range batch {
		// If the daemon refuses one, such as a huge disk image, it runs as often as it would have.
		texts[i], runs[i] = string(c.fuzzer.Serialize(program)), i < own
	}
	spent := time.Since(start)
	c.send(ctx, 0, len(batch), "programs", func(ctx context.Context, first, end int) error {
		start := time.Now()
		choices, err := c.client.Choose(ctx, c.campaign, texts[first:end], cost)
		for i, choice := range choices {
			runs[first+i] = choice.Run
		}
		if err == nil {
			spent += time.Since(start)
		}
		return err
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	c.costs.countDraws(len(batch), spent)
	for i, program := range batch {
		if runs[i] {
			c.ready = append(c.ready, program)
		}
	}
	return true
}

// send repeats a request about part of a batch until it succeeds. If the daemon blames the batch, it
// is halved until the refused member is alone.
func (c *Chooser[P]) send(ctx context.Context, first, end int, param string, request func(ctx context.Context, first, end int) error) {
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := request(limited, first, end)
		cancel()
		if err == nil || ctx.Err() != nil {
			c.mu.Lock()
			delete(c.failures, param)
			c.mu.Unlock()
			return
		}
		refused := isRefusal(err, param)
		if refused && end-first > 1 {
			c.send(ctx, first, (first+end)/2, param, request)
			c.send(ctx, (first+end)/2, end, param, request)
		}
		if refused {
			return
		}
		c.complain(param, err)
		sleep(ctx, failurePause)
	}
}

func (c *Chooser[P]) complain(param string, err error) {
	c.mu.Lock()
	cause := rootCause(err).Error()
	isNew := true
	for _, known := range c.failures {
		isNew = isNew && cause != known
	}
	c.failures[param] = cause
	c.mu.Unlock()
	if isNew {
		c.fuzzer.OnError(err)
	}
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
