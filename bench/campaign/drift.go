package main

import (
	"errors"
	"fmt"

	"syzencoder.example/syzencoder"
)

// drift imitates a new kernel. From the split on, the labels are those of the next target: in place
// of the first one's, or as well. It takes the targets in pairs.
func (b *bench) drift() error {
	if len(b.targets) < 2 {
		return errors.New("it takes two targets")
	}
	fmt.Printf("Over the last 30%%, with --explore %v. What was reported is the mean over that time.\n\n", b.explore)
	printHead("Labels", "Reaching", "Ran", "Recall", "Reported", "Skipped", "Reported")
	for i := 0; i+1 < len(b.targets); i += 2 {
		for _, keepsOldWay := range []bool{false, true} {
			if err := b.driftBetween(b.targets[i], b.targets[i+1], keepsOldWay); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) driftBetween(old, next target, keepsOldWay bool) error {
	changing := target{old.function, append([]bool(nil), old.reached...)}
	for i := b.split(); i < len(b.programs); i++ {
		changing.reached[i] = next.reached[i] || keepsOldWay && old.reached[i]
	}
	return b.withDaemon(nil, func(d *daemon) error {
		filter, err := d.filter(changing, d.explore)
		if err != nil {
			return err
		}
		outcomes, reported, err := d.playChange(filter, changing)
		if err != nil {
			return err
		}
		reaching := share(outcomes, all, positive) * float64(len(outcomes))
		fmt.Printf("| `%s`, then %s`%s` | %.0f | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %.1f%% |\n",
			old.function, map[bool]string{true: "also "}[keepsOldWay], next.function, reaching,
			100*share(outcomes, positive, ran), 100*share(outcomes, positive, kept), 100*reported.Skip.Recall,
			100*share(outcomes, all, skipped), 100*reported.Skip.Share)
		return nil
	})
}

// playChange returns the outcomes after the split, and the mean of the metrics shown meanwhile.
func (d *daemon) playChange(filter *syzencoder.Filter, t target) (late []outcome, reported scores, err error) {
	var status syzencoder.Status
	for start, end := 0, 0; start < len(d.programs); start = end {
		end = min(start+d.stride, len(d.programs))
		if start < d.split() {
			end = min(start+min(50+start/2, 2000), d.split())
		}
		outcomes, err := d.playStride(filter, t, start, end)
		if err != nil {
			return nil, reported, err
		}
		if start >= d.split() {
			var shown scores
			shown.Skip.Recall = 1
			if status.Metrics != nil {
				shown.Skip.Share, shown.Skip.Recall = status.Metrics.Skip.Share, status.Metrics.Skip.Recall
			}
			late = append(late, outcomes...)
			reported.add(shown, float64(end-start)/float64(len(d.programs)-d.split()))
		}
		if status, err = d.settle(t); err != nil {
			return nil, reported, err
		}
	}
	return late, reported, nil
}
