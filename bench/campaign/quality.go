package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"syzencoder.example/syzencoder"
)

// scores has the shape of what `syzencoder evaluate` prints.
type scores struct {
	AveragePrecision float64 `json:"average_precision"`
	Skip             struct{ Share, Recall float64 }
}

func scoresOf(outcomes []outcome) (s scores) {
	s.AveragePrecision = averagePrecision(outcomes)
	s.Skip.Share, s.Skip.Recall = share(outcomes, all, skipped), share(outcomes, positive, kept)
	return s
}

func (s *scores) add(other scores, weight float64) {
	s.AveragePrecision += weight * other.AveragePrecision
	s.Skip.Share += weight * other.Skip.Share
	s.Skip.Recall += weight * other.Skip.Recall
}

func (s scores) String() string {
	return fmt.Sprintf("%.3f | %.1f%% | %.1f%%", s.AveragePrecision, 100*s.Skip.Share, 100*s.Skip.Recall)
}

func (b *bench) quality() error {
	outcomes := make([][]outcome, len(b.targets))
	statuses := make([]syzencoder.Status, len(b.targets))
	if err := b.withDaemon(nil, func(d *daemon) error { return d.replay(outcomes, statuses) }); err != nil {
		return err
	}
	if b.picture != "" {
		if err := os.WriteFile(b.picture, draw(outcomes, b.split()), 0o666); err != nil {
			return err
		}
	}

	var meanOnline, meanOffline scores
	var pooled []outcome
	fmt.Print("Over the last 30%: as the daemon learnt, and then by finetune on the first 70%.\n\n")
	printHead("Target", "AP", "Skipped", "Recall", "finetune: AP", "Skipped", "Recall", "Promoted", "Rejected")
	for i, t := range b.targets {
		offline, err := b.finetune(t)
		if err != nil {
			return err
		}
		late := outcomes[i][b.split():]
		fmt.Printf("| `%s` | %v | %v | %d | %d |\n", t.function, scoresOf(late), offline,
			statuses[i].Promotions, statuses[i].Rejections)
		meanOnline.add(scoresOf(late), 1/float64(len(b.targets)))
		meanOffline.add(offline, 1/float64(len(b.targets)))
		pooled = append(pooled, late...)
	}
	fmt.Printf("| mean | %v | %v | | |\n", meanOnline, meanOffline)
	fmt.Printf("\nWith --explore %v, %.1f%% of those programs ran, and %.1f%% of their positives.\n",
		b.explore, 100*share(pooled, all, ran), 100*share(pooled, positive, ran))
	return nil
}

// replay lets the rounds finish after each stride, as they would at a fuzzer's own pace. Early
// strides are shorter, as classifiers then change fastest.
func (d *daemon) replay(outcomes [][]outcome, statuses []syzencoder.Status) (err error) {
	for _, t := range d.targets {
		if _, err := d.filter(t, d.explore); err != nil {
			return err
		}
	}
	for start, end := 0, 0; start < len(d.programs); start = end {
		end = min(start+min(50+start/5, d.stride), len(d.programs))
		if start/2000 != end/2000 {
			log.Printf("at program %d", start)
		}
		for i, t := range d.targets {
			more, err := d.playStride(d.filters[i], t, start, end)
			if err != nil {
				return err
			}
			outcomes[i] = append(outcomes[i], more...)
		}
		for i, t := range d.targets {
			if statuses[i], err = d.settle(t); err != nil {
				return err
			}
		}
	}
	return nil
}

// playStride predicts all of its programs before it reports any.
func (d *daemon) playStride(filter *syzencoder.Filter, t target, start, end int) ([]outcome, error) {
	decisions := make([]syzencoder.Decision, end-start)
	var group sync.WaitGroup
	for i := range decisions {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			decisions[i] = filter.Decide(d.ctx, []byte(d.programs[start+i]))
		}(i)
	}
	group.Wait()

	outcomes := make([]outcome, len(decisions))
	for i, decision := range decisions {
		if err := unexpected(decision); err != nil {
			return nil, err
		}
		said := decision.Prediction
		outcomes[i] = outcome{said.Probabilities["Reachable"], said.Skip, decision.Run, t.reached[start+i]}
		if decision.Run {
			filter.Report(d.example(t, start+i))
		}
	}
	return outcomes, d.flush(filter)
}

// finetune learns from the first 70% with the same labels, and is judged on the rest.
func (b *bench) finetune(t target) (s scores, err error) {
	classifier := filepath.Join(b.scratch, t.function+".safetensors")
	defer os.Remove(classifier)
	_, err = b.command(t, 0, b.split(), "finetune", "-", "--reach", t.function, "-o", classifier)
	if err != nil {
		return s, err
	}
	report, err := b.command(t, b.split(), len(b.programs), "evaluate", "-", "--classifier", classifier)
	if err != nil {
		return s, err
	}
	err = json.Unmarshal(report, &s)
	return s, err
}

// command gives syzencoder a run of programs, with coverage that names only the target.
func (b *bench) command(t target, start, end int, arguments ...string) ([]byte, error) {
	var lines, messages bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for i := start; i < end; i++ {
		functions := []string{t.function}[:b.example(t, i).Label]
		if err := encoder.Encode(map[string]any{"program": b.programs[i], "functions": functions}); err != nil {
			return nil, err
		}
	}
	command := exec.CommandContext(b.ctx, filepath.Join(b.build, "syzencoder"), arguments...)
	command.Args = append(command.Args, "--model", b.model)
	command.Stdin, command.Stderr = &lines, &messages
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w:\n%s", arguments[0], err, &messages)
	}
	return output, nil
}
