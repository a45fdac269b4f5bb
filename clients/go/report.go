package syzencoder

import (
	"context"
	"errors"
	"math"
	"time"
)

// submitTimeout only bounds a hang: no caller waits for a request with examples.
const submitTimeout = time.Minute

// largestWeight is the most that the daemon takes.
const largestWeight = 1e6

// exampleQueue keeps an example until the daemon has stored or refused it.
type exampleQueue struct {
	examples []Example
	bytes    int
	popped   int
	progress chan struct{} // closed and replaced at each pop
	closed   bool
}

func (e Example) size() int {
	const overhead = 64
	return overhead + len(e.Program) + 8*len(e.CallLabels)
}

// push keeps room for positives, which are rare and teach the most.
func (q *exampleQueue) push(example Example, limit int) bool {
	if example.Label == 0 {
		limit -= limit / 4
	}
	if q.closed || q.bytes+example.size() > limit {
		return false
	}
	q.examples = append(q.examples, example)
	q.bytes += example.size()
	return true
}

func (q *exampleQueue) peek() []Example {
	count := 0
	for size := 0; count < len(q.examples) && count < batchPrograms && size < reportBytes; count++ {
		size += q.examples[count].size()
	}
	return append([]Example(nil), q.examples[:count]...)
}

func (q *exampleQueue) pop(count int) {
	for i := range q.examples[:count] {
		q.bytes -= q.examples[i].size()
		q.examples[i] = Example{}
	}
	q.examples = q.examples[count:]
	q.popped += count
	close(q.progress)
	q.progress = make(chan struct{})
}

// Report queues an example, and never waits. It returns false if the queue is full. Examples are sent
// in order, and again for as long as the daemon is away. Give the program as Decide got it, so that
// one which ran only to explore counts for the skipped programs that did not run.
func (f *Filter) Report(example Example) bool {
	example.CallLabels = append([]int(nil), example.CallLabels...)
	key := f.explored.keyOf(example.Program)

	f.mu.Lock()
	defer f.mu.Unlock()
	if example.Weight == 0 && f.explored.has(key) {
		example.Weight = math.Min(1/f.options.Explore, largestWeight)
	}
	queued := f.queue.push(example, f.options.QueueBytes)
	if !queued {
		f.stats.Dropped++
	}
	return queued
}

// Flush waits until the daemon has stored or refused every example that was reported before it.
func (f *Filter) Flush(ctx context.Context) error {
	f.mu.Lock()
	goal := f.queue.popped + len(f.queue.examples)
	f.mu.Unlock()
	for {
		f.mu.Lock()
		done, progress := f.queue.popped >= goal, f.queue.progress
		f.mu.Unlock()
		if done {
			return nil
		}
		select {
		case f.hurry <- struct{}{}:
		default:
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-f.ctx.Done():
			return ErrClosed
		}
	}
}

func (f *Filter) sendExamples() {
	ticker := time.NewTicker(f.options.ReportEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-f.hurry:
		case <-f.ctx.Done():
			return
		}
		f.drain()
	}
}

// drain sends what is queued now. What comes meanwhile waits, since each request costs the daemon a
// flush of its disk.
func (f *Filter) drain() {
	f.mu.Lock()
	left := len(f.queue.examples)
	f.mu.Unlock()
	for left > 0 && f.ctx.Err() == nil {
		f.mu.Lock()
		batch := f.queue.peek()
		f.mu.Unlock()
		f.deliver(batch)
		left -= len(batch)
	}
}

// deliver takes the head of the queue, and halves it until a refused example is alone.
func (f *Filter) deliver(batch []Example) {
	err := f.submitPatiently(batch)
	if errors.Is(err, ErrClosed) {
		return
	}
	if isRefusal(err, "examples") && len(batch) > 1 {
		f.deliver(batch[:len(batch)/2])
		f.deliver(batch[len(batch)/2:])
		return
	}
	f.notify(err)

	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.stats.Refused += len(batch)
	} else {
		f.stats.Reported += len(batch)
	}
	f.queue.pop(len(batch))
}

func (f *Filter) submitPatiently(batch []Example) error {
	for f.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(f.ctx, submitTimeout)
		_, err := f.client.Submit(ctx, f.classifier, f.options.Waypoints, batch)
		cancel()
		if !isTemporary(err) {
			return err
		}
		f.notify(err)

		wait := f.options.Pause
		if reply := (*Error)(nil); errors.As(err, &reply) && reply.RetryAfter > wait {
			wait = reply.RetryAfter
		}
		select {
		case <-time.After(wait):
		case <-f.ctx.Done():
		}
	}
	return ErrClosed
}

func (f *Filter) notify(err error) {
	if err != nil && f.options.OnError != nil {
		f.options.OnError(err)
	}
}
