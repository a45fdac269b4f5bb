package main

import (
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"syzencoder.example/syzencoder"
)

const (
	enoughPositives = 20
	fuzzerPace      = 150 * time.Millisecond // a program, in the campaign that the docs replay
	firstPatience   = 30 * time.Second
)

// first takes the worst case: all that led to the 20th positive comes at once, to a new daemon.
func (b *bench) first() error {
	var seconds []float64
	printHead("Target", "Programs", "Seconds")
	for _, t := range b.targets {
		err := b.withDaemon(nil, func(d *daemon) error {
			took, err := d.timeFirst(t)
			if err == nil {
				fmt.Printf("| `%s` | %d | %.2f |\n", t.function, t.through(enoughPositives), took)
				seconds = append(seconds, took)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("| median | | %.2f |\n| most | | %.2f |\n", quantile(seconds, 0.5), quantile(seconds, 1))
	return nil
}

// timeFirst goes on at a fuzzer's pace, in case the gate wants more. It gives up with +Inf.
func (d *daemon) timeFirst(t target) (float64, error) {
	filter, err := d.filter(t, 1)
	if err != nil {
		return 0, err
	}
	backlog, next := t.through(enoughPositives), 0
	for start := time.Now(); time.Since(start) < firstPatience; {
		for ; next < min(backlog+int(time.Since(start)/fuzzerPace), len(d.programs)); next++ {
			filter.Report(d.example(t, next))
		}
		decision := filter.Decide(d.ctx, []byte(d.programs[0]))
		if decision.Err == nil {
			return time.Since(start).Seconds(), d.flush(filter)
		}
		if err := unexpected(decision); err != nil {
			return 0, err
		}
		if err := d.nap(); err != nil {
			return 0, err
		}
	}
	return math.Inf(1), nil
}

// round sends its examples in one request, so that no round starts on a part of them.
func (b *bench) round() error {
	count := min(b.examples, len(b.programs))
	flags := []string{"--max-programs", strconv.Itoa(count), "--max-body-bytes", strconv.Itoa(64 << 20)}
	return b.withDaemon(flags, func(d *daemon) error {
		printHead("Round", "Examples", "Seconds to store", "Seconds to learn", "CPU seconds to learn", "Promoted", "Rejected")
		t, more := d.targets[0], min(count+count/10, len(d.programs))
		if err := d.timeRound("the first, which encodes them all", t, 0, count); err != nil {
			return err
		}
		if more > count {
			if err := d.timeRound("the next, with a tenth more", t, count, more); err != nil {
				return err
			}
		}
		if len(d.targets) > 1 {
			return d.timeRound("the first of another target", d.targets[1], 0, count)
		}
		return nil
	})
}

func (d *daemon) timeRound(title string, t target, start, end int) error {
	var examples []syzencoder.Example
	for i := start; i < end; i++ {
		examples = append(examples, d.example(t, i))
	}
	sent := time.Now()
	if _, err := d.client.Submit(d.ctx, t.function, []string{t.function}, examples); err != nil {
		return err
	}
	stored, cpu := time.Now(), d.cpuSeconds()
	status, err := d.settle(t)
	if err == nil {
		fmt.Printf("| %s | %d | %.1f | %.1f | %.1f | %d | %d |\n", title, status.Examples, stored.Sub(sent).Seconds(),
			time.Since(stored).Seconds(), d.cpuSeconds()-cpu, status.Promotions, status.Rejections)
	}
	return err
}

// latency has every new positive start a round, so that the daemon trains all the time.
func (b *bench) latency() error {
	printHead(fmt.Sprintf("At %v a second", b.rate), "Predictions", "Time in rounds", "CPU ms each",
		"Median, ms", "99%, ms", "Most, ms")
	for _, reporting := range []bool{false, true} {
		err := b.withDaemon([]string{"--round-growth", "0"}, func(d *daemon) error { return d.timePredictions(reporting) })
		if err != nil {
			return err
		}
	}
	return nil
}

// timePredictions learns up to the 20th positive, and plays the rest, which the daemon has never seen.
func (d *daemon) timePredictions(reporting bool) error {
	t, known := d.targets[0], d.targets[0].through(enoughPositives)
	filter, err := d.filter(t, 1)
	if err != nil {
		return err
	}
	for i := 0; i < known; i++ {
		filter.Report(d.example(t, i))
	}
	if err := d.flush(filter); err != nil {
		return err
	}
	if _, err := d.settle(t); err != nil {
		return err
	}

	delays := make([]float64, len(d.programs)-known)
	stopWatching, cpu := d.watchTraining(t), d.cpuSeconds()
	err = d.openLoop(len(delays), d.rate, func(i int, due time.Time) error {
		decision := filter.Decide(d.ctx, []byte(d.programs[known+i]))
		delays[i] = time.Since(due).Seconds() * 1000
		if reporting {
			filter.Report(d.example(t, known+i))
		}
		return decision.Err
	})
	training := stopWatching()
	if err != nil {
		return err
	}
	title := map[bool]string{false: "predicting only", true: "reporting each program too"}[reporting]
	fmt.Printf("| %s | %d | %.0f%% | %.2f | %.1f | %.1f | %.1f |\n", title, len(delays), 100*training,
		1000*(d.cpuSeconds()-cpu)/float64(len(delays)), quantile(delays, 0.5), quantile(delays, 0.99), quantile(delays, 1))
	return d.flush(filter)
}

// openLoop starts each step when it is due, whether or not the earlier ones have ended. A step that
// measures from `due` thus counts every stall, even one of this process.
func (b *bench) openLoop(count int, rate float64, step func(i int, due time.Time) error) error {
	var group sync.WaitGroup
	failure := make(chan error, 1)
	note := func(err error) {
		if err != nil {
			select {
			case failure <- err:
			default:
			}
		}
	}
	start := time.Now()
	for i := 0; i < count && len(failure) == 0; i++ {
		due := start.Add(time.Duration(float64(i) / rate * float64(time.Second)))
		note(b.sleepUntil(due))
		group.Add(1)
		go func(i int) {
			defer group.Done()
			note(step(i, due))
		}(i)
	}
	group.Wait()
	close(failure)
	return <-failure
}

// watchTraining samples the state until its result is called, which gives the share of "training".
func (d *daemon) watchTraining(t target) func() float64 {
	result := make(chan float64)
	go func() {
		var training, samples float64
		for {
			if status, _ := d.client.Status(d.ctx, t.function); status.State == "training" {
				training++
			}
			samples++
			select {
			case result <- training / samples:
				return
			case <-time.After(250 * time.Millisecond):
			}
		}
	}()
	return func() float64 { return <-result }
}
