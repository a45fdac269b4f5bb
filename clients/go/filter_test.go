package syzencoder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// patience bounds a hang, and measures nothing.
const patience = 2 * time.Minute

var background = context.Background()

func patientOptions() Options {
	options := DefaultOptions()
	options.Explore, options.Timeout, options.Pause = 0, patience, time.Millisecond
	return options
}

func newFilter(t *testing.T, client *Client, name string, options Options) *Filter {
	t.Helper()
	filter, err := NewFilter(client, name, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeAtOnce(filter) })
	return filter
}

func closeAtOnce(filter *Filter) error {
	ended, cancel := context.WithCancel(background)
	cancel()
	return filter.Close(ended)
}

func mock(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &Client{URL: server.URL}
}

func hang(_ http.ResponseWriter, r *http.Request) {
	io.Copy(io.Discard, r.Body) // only then does the server notice a client that leaves
	<-r.Context().Done()
}

// skipAll answers each program with itself as the label, and returns how many there were.
func skipAll(w http.ResponseWriter, r *http.Request) int {
	var request struct{ Programs []string }
	json.NewDecoder(r.Body).Decode(&request)
	var results []Prediction
	for _, program := range request.Programs {
		results = append(results, Prediction{Label: program, Skip: true})
	}
	json.NewEncoder(w).Encode(map[string]any{"results": results})
	return len(results)
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func waitUntil(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func decideAtOnce(filter *Filter, programs []string) []Decision {
	decisions := make([]Decision, len(programs))
	var group sync.WaitGroup
	for i := range programs {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			decisions[i] = filter.Decide(background, []byte(programs[i]))
		}(i)
	}
	group.Wait()
	return decisions
}

func TestConcurrentCallsShareRequests(t *testing.T) {
	var largest atomic.Int64
	options := patientOptions()
	options.Requests = 1
	filter := newFilter(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if count := int64(skipAll(w, r)); count > largest.Load() {
			largest.Store(count)
		}
	}), "reach", options)

	programs := make([]string, 4*batchPrograms)
	for i := range programs {
		programs[i] = fmt.Sprint(i)
	}
	waitUntil(t, func() bool {
		for i, decision := range decideAtOnce(filter, programs) {
			equal(t, decision, Decision{Prediction: Prediction{Label: programs[i], Skip: true}})
		}
		return largest.Load() >= batchPrograms
	})
	equal(t, largest.Load(), int64(batchPrograms))
}

func TestAnyFailureLetsTheProgramRun(t *testing.T) {
	reply := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			io.WriteString(w, body)
		}
	}
	for name, handler := range map[string]http.HandlerFunc{
		"a proxy's page":   reply(502, "<html>"),
		"busy":             reply(429, `{"results": [{"skip": true}]}`),
		"cut short":        reply(200, `{"results": [{"skip": true}`),
		"no results":       reply(200, `{}`),
		"too many results": reply(200, `{"results": [{"skip": true}, {"skip": true}]}`),
		"hung up":          func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		filter := newFilter(t, mock(t, handler), "reach", patientOptions())
		if decision := filter.Decide(background, []byte("sync()")); !decision.Run || decision.Err == nil {
			t.Errorf("%s: %+v", name, decision)
		}
		equal(t, filter.Stats(), Stats{Decided: 1, Failed: 1})
	}
}

func TestAHungDaemonIsLeftAlone(t *testing.T) {
	options := patientOptions()
	options.Timeout, options.Pause = time.Millisecond, patience
	filter := newFilter(t, mock(t, hang), "reach", options)

	equal(t, errors.Is(filter.Decide(background, nil).Err, context.DeadlineExceeded), true)
	waitUntil(t, func() bool { return filter.Decide(background, nil).Err == ErrPaused })
	equal(t, filter.Stats().Skipped, 0)
}

func TestACallerMayLeaveFirst(t *testing.T) {
	ctx, cancel := context.WithCancel(background)
	filter := newFilter(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		cancel()
		hang(w, r)
	}), "reach", patientOptions())
	equal(t, filter.Decide(ctx, nil), Decision{Run: true, Err: context.Canceled})
}

func TestAShareOfSkippedProgramsRuns(t *testing.T) {
	client := mock(t, func(w http.ResponseWriter, r *http.Request) { skipAll(w, r) })
	// The middle range is seven standard deviations each way.
	for share, want := range map[float64][2]int{0: {0, 0}, 0.25: {365, 635}, 1: {2000, 2000}} {
		options := patientOptions()
		options.Explore = share
		filter, ran := newFilter(t, client, "reach", options), 0
		for _, decision := range decideAtOnce(filter, make([]string, 2000)) {
			if decision.Run {
				ran++
			}
		}
		if ran < want[0] || ran > want[1] {
			t.Errorf("%d of 2000 ran at %v", ran, share)
		}
		equal(t, filter.Stats(), Stats{Decided: 2000, Explored: ran, Skipped: 2000 - ran})
	}
}

func TestExamplesOutlastAnOutage(t *testing.T) {
	var failures atomic.Int64
	var mu sync.Mutex
	var sent, stored []Example
	options := patientOptions()
	options.OnError = func(error) { failures.Add(1) }
	filter := newFilter(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if failures.Load() < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		var request struct{ Examples []Example }
		json.NewDecoder(r.Body).Decode(&request)
		mu.Lock()
		defer mu.Unlock()
		stored = append(stored, request.Examples...)
		io.WriteString(w, "{}")
	}), "reach", options)

	for i := 0; i < 1000; i++ {
		sent = append(sent, Example{Program: fmt.Sprint(i), Label: i % 2, CallLabels: []int{i % 2}})
		filter.Report(sent[i])
	}
	waitUntil(t, func() bool { return filter.Stats().Reported == len(sent) })
	mu.Lock()
	defer mu.Unlock()
	equal(t, stored, sent)
	equal(t, failures.Load(), int64(3))
}

func TestAFullQueueDropsNegativesFirst(t *testing.T) {
	example := Example{Program: strings.Repeat("sync()\n", 100)}
	options := patientOptions()
	options.QueueBytes = 8 * example.size()
	filter := newFilter(t, mock(t, hang), "reach", options)

	var queued [2]int
	for example.Label = range queued {
		for filter.Report(example) {
			queued[example.Label]++
		}
	}
	equal(t, queued, [2]int{6, 2})
	equal(t, closeAtOnce(filter), context.Canceled)
	equal(t, filter.Stats(), Stats{Dropped: 10})

	equal(t, filter.Report(example), false)
	equal(t, filter.Decide(background, nil), Decision{Run: true, Err: ErrClosed})
}

func TestBadOptions(t *testing.T) {
	percent := DefaultOptions()
	percent.Explore = 10
	for _, options := range []Options{{}, percent} {
		if _, err := NewFilter(&Client{}, "reach", options); err == nil {
			t.Errorf("%+v passed", options)
		}
	}
}

func TestOnlyAnExamplesFaultHalvesABatch(t *testing.T) {
	for param, want := range map[string]int{`"examples"`: 15, `"reach"`: 1, `null`: 1} {
		param, requests := param, int32(0)
		client := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			atomic.AddInt32(&requests, 1)
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error": {"message": "no", "param": %s}}`, param)
		})
		options := patientOptions()
		options.ReportEvery = patience
		filter := newFilter(t, client, "a", options)
		for i := 0; i < 8; i++ {
			filter.Report(Example{Program: "sync()"})
		}
		equal(t, filter.Flush(background), nil)
		equal(t, filter.Stats(), Stats{Refused: 8})
		equal(t, int(atomic.LoadInt32(&requests)), want)
	}
}

func TestALargeProgramGoesAloneAsPlainText(t *testing.T) {
	program := strings.Repeat("sync()\n", largeProgram)
	client := mock(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		equal(t, string(body) == program, true)
		equal(t, r.Header.Get("Content-Type"), "text/plain")
		equal(t, r.URL.Query().Get("classifier"), "reach")
		io.WriteString(w, `{"results": [{"skip": true}]}`)
	})
	decision := newFilter(t, client, "reach", patientOptions()).Decide(background, []byte(program))
	equal(t, decision.Err, nil)
	equal(t, decision.Run, false)
}

func TestOnlyExploredProgramsAreReportedWithAWeight(t *testing.T) {
	var mu sync.Mutex
	weights := map[string]float64{}
	options := patientOptions()
	options.Explore = 0.25
	filter := newFilter(t, mock(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/examples") {
			skipAll(w, r)
			return
		}
		var request struct{ Examples []Example }
		json.NewDecoder(r.Body).Decode(&request)
		mu.Lock()
		defer mu.Unlock()
		for _, example := range request.Examples {
			weights[example.Program] = example.Weight
		}
		fmt.Fprint(w, "{}")
	}), "reach", options)

	want := map[string]float64{"unasked()": 0}
	filter.Report(Example{Program: "unasked()"})
	for i := 0; len(want) < 5; i++ {
		if program := fmt.Sprintf("close(%d)", i); filter.Decide(background, []byte(program)).Run {
			filter.Report(Example{Program: program})
			want[program] = 4
		}
	}
	equal(t, filter.Flush(background), nil)
	equal(t, weights, want)
}

func TestAKeyMayEndAsItsFileDoes(t *testing.T) {
	client := mock(t, func(w http.ResponseWriter, r *http.Request) {
		equal(t, r.Header.Get("Authorization"), "Bearer secret")
		fmt.Fprint(w, "{}")
	})
	for _, client.Key = range []string{"secret\n", " secret\r\n"} {
		_, err := client.Status(background, "reach")
		equal(t, err, nil)
	}
}
