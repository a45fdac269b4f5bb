package syzencoder

import (
	"context"
	"time"
)

// A Decision says whether to run a program, and why.
type Decision struct {
	Run        bool
	Prediction Prediction
	Err        error // why there is no prediction; Run is then true
}

type question struct {
	program string
	answer  chan Decision // has room, since the caller may have left
}

// Decide takes what prog.Prog.Serialize returns. The program is to run unless the classifier says
// within the timeout that it may be skipped. Concurrent calls share requests.
func (f *Filter) Decide(ctx context.Context, program []byte) Decision {
	text := string(program)
	decision := f.ask(ctx, text)
	key := f.explored.keyOf(text)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Decided++
	decision.Run = true
	switch {
	case decision.Err != nil:
		f.stats.Failed++
		f.explored.remove(key)
	case !decision.Prediction.Skip:
		f.explored.remove(key)
	case f.random.Float64() < f.options.Explore:
		f.stats.Explored++
		f.explored.add(key)
	default:
		f.stats.Skipped++
		decision.Run = false
	}
	return decision
}

func (f *Filter) ask(ctx context.Context, program string) Decision {
	if f.isPaused() {
		return Decision{Err: ErrPaused}
	}
	ctx, cancel := context.WithTimeout(ctx, f.options.Timeout)
	defer cancel()

	q := question{program, make(chan Decision, 1)}
	questions := f.questions
	if len(program) >= largeProgram {
		// It would gain nothing from a batch, and would hold up the others.
		go f.answerInTime([]question{q})
		questions = nil
	}
	for {
		select {
		case questions <- q:
			questions = nil
		case decision := <-q.answer:
			return decision
		case <-ctx.Done():
			return Decision{Err: ctx.Err()}
		case <-f.ctx.Done():
			return Decision{Err: ErrClosed}
		}
	}
}

func (f *Filter) isPaused() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Now().Before(f.pausedUntil)
}

// pause keeps a daemon that hangs from costing every program the timeout.
func (f *Filter) pause() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pausedUntil = time.Now().Add(f.options.Pause)
}

func (f *Filter) sendQuestions() {
	for {
		select {
		case first := <-f.questions:
			f.answerInTime(f.gather(first))
		case <-f.ctx.Done():
			return
		}
	}
}

func (f *Filter) answerInTime(batch []question) {
	ctx, cancel := context.WithTimeout(f.ctx, f.options.Timeout)
	defer cancel()
	f.answer(ctx, batch)
}

// gather adds the questions that are already waiting. It never waits for more.
func (f *Filter) gather(first question) []question {
	batch, size := []question{first}, len(first.program)
	for len(batch) < batchPrograms && size < batchBytes {
		select {
		case next := <-f.questions:
			batch, size = append(batch, next), size+len(next.program)
		default:
			return batch
		}
	}
	return batch
}

// answer halves a refused batch, so that one bad program does not cost the rest their predictions.
func (f *Filter) answer(ctx context.Context, batch []question) {
	programs := make([]string, len(batch))
	for i, q := range batch {
		programs[i] = q.program
	}
	predictions, err := f.client.Classify(ctx, f.classifier, programs)
	if isRefusal(err, "programs", "") && len(batch) > 1 {
		f.answer(ctx, batch[:len(batch)/2])
		f.answer(ctx, batch[len(batch)/2:])
		return
	}
	if isTemporary(err) && f.ctx.Err() == nil {
		f.pause()
	}
	for i, q := range batch {
		if err != nil {
			q.answer <- Decision{Err: err}
		} else {
			q.answer <- Decision{Prediction: predictions[i]}
		}
	}
}
