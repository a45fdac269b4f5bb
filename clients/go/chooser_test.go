package syzencoder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type text string

// A testFuzzer draws good(N) once in five, and otherwise dull(N).
type testFuzzer struct {
	*Chooser[text]
	draws      atomic.Int64
	complaints chan error
}

func newFuzzer(t *testing.T, client *Client) *testFuzzer {
	ctx, cancel := context.WithCancel(background)
	t.Cleanup(cancel)
	f := &testFuzzer{complaints: make(chan error, 100)}
	f.Chooser = NewChooser(ctx, client, t.Name(), Fuzzer[text]{
		Draw:      f.mutate,
		Serialize: func(t text) []byte { return []byte(t) },
		OnError:   func(err error) { f.complaints <- err },
	})
	return f
}

func (f *testFuzzer) mutate() text {
	n := f.draws.Add(1)
	if n%5 == 0 {
		return text(fmt.Sprintf("good(%#x)\n", n))
	}
	return text(fmt.Sprintf("dull(%#x)\n", n))
}

// next waits for a chosen program, which a real fuzzer would not.
func (f *testFuzzer) next(t *testing.T, own text) text {
	chosen := own
	waitUntil(t, func() bool {
		chosen = f.Swap(own)
		return chosen != own
	})
	return chosen
}

// chooseGood refuses a whole request for one huge program, as the daemon does.
func chooseGood(w http.ResponseWriter, r *http.Request) {
	var request struct{ Programs []string }
	json.NewDecoder(r.Body).Decode(&request)
	var results []Choice
	for _, program := range request.Programs {
		if program == "huge" {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		results = append(results, Choice{Run: strings.HasPrefix(program, "good")})
	}
	json.NewEncoder(w).Encode(map[string]any{"results": results})
}

func TestOnlyChosenProgramsReplaceAMutantAndEachOnce(t *testing.T) {
	f, seen := newFuzzer(t, mock(t, chooseGood)), map[text]bool{}
	for i := 0; i < 300; i++ {
		chosen := f.next(t, "dull")
		equal(t, strings.HasPrefix(string(chosen), "good") && !seen[chosen], true)
		seen[chosen] = true
	}
}

func TestTheFuzzersOwnMutantsRunIfChosenOrRefused(t *testing.T) {
	for _, own := range []text{"good of its own", "huge"} {
		f := newFuzzer(t, mock(t, chooseGood))
		f.next(t, own)
		waitUntil(t, func() bool { return f.Swap("dull") == own })
		equal(t, len(f.complaints), 0)
	}
}

func TestNothingWaitsForADaemonThatHangs(t *testing.T) {
	f := newFuzzer(t, mock(t, hang))
	for i := 0; i < 10000; i++ {
		own := text(fmt.Sprint(i))
		equal(t, f.Swap(own), own)
		f.Ran(own, []Call{{}})
	}
}

func TestItDrawsNoMoreWhileTheDaemonIsAwayAndThenGoesOn(t *testing.T) {
	var failures atomic.Int64
	var isBack atomic.Bool
	f := newFuzzer(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if isBack.Load() {
			chooseGood(w, r)
			return
		}
		failures.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	drawers := int64(cap(f.hungry))
	waitUntil(t, func() bool {
		equal(t, f.Swap("own"), text("own"))
		return failures.Load() > drawers
	})
	equal(t, f.draws.Load() <= drawers*batchDraws, true)
	equal(t, len(f.complaints), 1)
	isBack.Store(true)
	f.next(t, "own")
}

func TestEachOutageIsHeardOfOnce(t *testing.T) {
	f, away := newFuzzer(t, mock(t, hang)), errors.New("away")
	for outage := 1; outage <= 2; outage++ {
		f.complain("programs", away)
		f.complain("executions", away)
		// One route may work while the other does not, as with a wrong admin key.
		f.send(background, 0, 1, "programs", func(context.Context, int, int) error { return nil })
		f.complain("executions", away)
		equal(t, len(f.complaints), outage)
		f.send(background, 0, 1, "executions", func(context.Context, int, int) error { return nil })
	}
}

func TestAFindNeedsSignalThatRepeatsAndNewPCs(t *testing.T) {
	o, now := newOutcomes(), time.Now()
	signal, cover := []uint64{7}, []uint64{1, 2, 3}
	o.ran("quiet", []Call{{Errno: 9}}, now)
	for _, program := range []string{"find", "known", "noise", "untriaged"} {
		o.ran(program, []Call{{Errno: Unfinished}, {Signal: signal}}, now)
	}
	o.reran("find", []Call{{Cover: cover}, {Signal: []uint64{6, 7}, Cover: cover}})
	o.reran("find", []Call{{}, {Signal: signal, Cover: []uint64{4}}})
	o.reran("known", []Call{{}, {Signal: signal, Cover: []uint64{1, 4}}})
	o.reran("noise", []Call{{}, {Signal: []uint64{8}, Cover: []uint64{5}}})

	errno := []int{Unfinished, 0}
	equal(t, o.take(now), []Execution{
		{"quiet", []int{0}, []int{9}},
		{"find", []int{0, 3}, errno},
		{"known", []int{0, 0}, errno},
		{"noise", []int{0, 0}, errno},
	})
	equal(t, o.take(now.Add(2*triagePatience)), []Execution{{"untriaged", []int{0, 0}, errno}})
	equal(t, o.bytes, 0)
}

func TestWaitingOutcomesAreBounded(t *testing.T) {
	o, large := newOutcomes(), strings.Repeat("x", 1<<20)
	for i := 0; i < 100; i++ {
		o.ran(large, []Call{{}}, time.Now())
	}
	equal(t, len(o.settled), outcomeBytes>>20)
}

func TestARefusedExecutionTakesNoOtherWithIt(t *testing.T) {
	var mu sync.Mutex
	var learnt []string
	f := newFuzzer(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Executions []Execution }
		json.NewDecoder(r.Body).Decode(&request)
		var programs []string
		for _, execution := range request.Executions {
			if execution.Program == "huge" {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
				return
			}
			programs = append(programs, execution.Program)
		}
		mu.Lock()
		defer mu.Unlock()
		learnt = append(learnt, programs...)
		fmt.Fprint(w, "{}")
	}))
	for _, program := range []text{"a", "b", "huge", "c"} {
		f.Ran(program, []Call{{}})
	}
	waitUntil(t, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(learnt, "") == "abc"
	})
}

func TestTheCostIsADrawsShareOfAnExecution(t *testing.T) {
	// In each 10 ms of four cores, ten draws take 1 ms each, which leaves 30 ms to one execution.
	meter, now := costMeter{cores: 4}, time.Now()
	equal(t, meter.cost(), 0.0)
	for i := 0; i < 20000; i++ {
		now = now.Add(10 * time.Millisecond)
		meter.countExecution(now)
		meter.countDraws(10, 10*time.Millisecond)
	}
	equal(t, math.Abs(meter.cost()*30-1) < 0.01, true)
}

func TestDaemonLearnsWhatToChoose(t *testing.T) {
	f, pc, streak := newFuzzer(t, daemon(t)), uint64(0), 0
	// By chance alone, a fifth are good.
	waitUntil(t, func() bool {
		f.Count()
		program, call := f.Swap(f.mutate()), Call{}
		if streak++; strings.HasPrefix(string(program), "good") {
			pc++
			call = Call{Signal: []uint64{pc}, Cover: []uint64{pc}}
		} else {
			streak = 0
		}
		f.Ran(program, []Call{call})
		f.Reran(program, []Call{call})
		return streak == 20
	})
	equal(t, len(f.complaints), 0)
}
