package syzencoder

import (
	"context"
	"time"
)

const (
	reportPeriod   = 200 * time.Millisecond
	triagePatience = 10 * time.Second // a run that is not repeated by then had nothing to triage
	outcomeBytes   = 32 << 20         // that wait for triage or for the daemon; more are dropped
)

// A Call is what came of one call of a program.
type Call struct {
	Errno  int      // or Unfinished
	Signal []uint64 // in a first run, only what may be new
	Cover  []uint64 // PCs, which only triage collects
}

// outcomes turns runs into executions to learn from. Much new signal is noise, or a new path through
// known code. So a call counts as a find only if its signal comes again in triage, with new PCs.
type outcomes struct {
	covered  map[uint64]struct{}
	doubtful map[string]firstRun
	settled  []Execution
	bytes    int
}

type firstRun struct {
	execution Execution
	signals   [][]uint64
	ran       time.Time
}

func newOutcomes() outcomes {
	return outcomes{covered: map[uint64]struct{}{}, doubtful: map[string]firstRun{}}
}

func (e Execution) size() int {
	return 128 + len(e.Program) + 16*len(e.New)
}

func (o *outcomes) ran(program string, calls []Call, now time.Time) {
	run := firstRun{Execution{program, make([]int, len(calls)), nil}, nil, now}
	hasSignal := false
	for _, call := range calls {
		run.execution.Errno = append(run.execution.Errno, call.Errno)
		run.signals = append(run.signals, append([]uint64(nil), call.Signal...))
		hasSignal = hasSignal || len(call.Signal) > 0
	}
	if _, waits := o.doubtful[program]; waits || len(calls) == 0 || o.bytes > outcomeBytes {
		return
	}
	o.bytes += run.execution.size()
	if hasSignal {
		o.doubtful[program] = run
	} else {
		o.settled = append(o.settled, run.execution)
	}
}

func (o *outcomes) reran(program string, calls []Call) {
	run, waits := o.doubtful[program]
	for i, call := range calls {
		before := len(o.covered)
		// Triage keeps the coverage of only the calls whose signal it asked for.
		if len(call.Signal) > 0 {
			for _, pc := range call.Cover {
				o.covered[pc] = struct{}{}
			}
		}
		if i < len(run.signals) && intersect(run.signals[i], call.Signal) {
			run.execution.New[i] = len(o.covered) - before
		}
	}
	if waits {
		o.settle(run)
	}
}

func (o *outcomes) settle(run firstRun) {
	delete(o.doubtful, run.execution.Program)
	o.settled = append(o.settled, run.execution)
}

// take returns the next batch to send.
func (o *outcomes) take(now time.Time) []Execution {
	for _, run := range o.doubtful {
		if now.Sub(run.ran) > triagePatience {
			o.settle(run)
		}
	}
	count := 0
	for size := 0; count < len(o.settled) && count < batchPrograms && size < batchBytes; count++ {
		size += o.settled[count].size()
		o.bytes -= o.settled[count].size()
	}
	batch := o.settled[:count:count]
	o.settled = o.settled[count:]
	return batch
}

func intersect(few, many []uint64) bool {
	set := make(map[uint64]bool, len(few))
	for _, value := range few {
		set[value] = true
	}
	for _, value := range many {
		if set[value] {
			return true
		}
	}
	return false
}

// Ran reports the first run of a mutant or of a seed.
func (c *Chooser[P]) Ran(program P, calls []Call) {
	text := string(c.fuzzer.Serialize(program))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes.ran(text, calls, time.Now())
}

// Reran reports a run in triage.
func (c *Chooser[P]) Reran(program P, calls []Call) {
	text := string(c.fuzzer.Serialize(program))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes.reran(text, calls)
}

func (c *Chooser[P]) keepReporting(ctx context.Context) {
	for ctx.Err() == nil {
		c.mu.Lock()
		batch := c.outcomes.take(time.Now())
		isLast := len(c.outcomes.settled) == 0
		c.mu.Unlock()
		if len(batch) > 0 {
			c.send(ctx, 0, len(batch), "executions", func(ctx context.Context, first, end int) error {
				return c.client.Learn(ctx, c.campaign, batch[first:end])
			})
		}
		if isLast {
			sleep(ctx, reportPeriod)
		}
	}
}
