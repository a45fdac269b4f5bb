// This file belongs in syzkaller's pkg/fuzzer. docs/choosing.md says how to add it.

package fuzzer

import (
	"math/rand"
	"sync"

	"github.com/google/syzkaller/pkg/flatrpc"
	"github.com/google/syzkaller/pkg/fuzzer/queue"
	"github.com/google/syzkaller/pkg/syzencoder"
	"github.com/google/syzkaller/prog"
)

var (
	chooser     *syzencoder.Chooser[*prog.Prog] // nil unless a campaign is named
	chooserOnce sync.Once
)

// choose puts a chosen program in a mutant's request, and has first runs and triage watched.
func (fuzzer *Fuzzer) choose(req *queue.Request) *queue.Request {
	chooserOnce.Do(fuzzer.startChooser)
	if chooser == nil {
		return req
	}
	chooser.Count()
	switch req.Stat {
	case fuzzer.statExecFuzz, fuzzer.statExecGenerate, fuzzer.statExecSmash:
		req.Prog = chooser.Swap(req.Prog)
		req.OnDone(reportTo(chooser.Ran))
	case fuzzer.statExecCandidate:
		req.OnDone(reportTo(chooser.Ran))
	case fuzzer.statExecTriage:
		req.OnDone(reportTo(chooser.Reran))
	}
	return req
}

func (fuzzer *Fuzzer) startChooser() {
	complain := func(err error) { fuzzer.Logf(0, "not choosing mutants: %v", err) }
	client, campaign, err := syzencoder.FromEnvironment()
	if err != nil {
		complain(err)
	} else if campaign != "" {
		chooser = syzencoder.NewChooser(fuzzer.ctx, client, campaign, syzencoder.Fuzzer[*prog.Prog]{
			Draw:      fuzzer.drawMutant,
			Serialize: func(p *prog.Prog) []byte { return p.Serialize() },
			OnError:   complain,
		})
	}
}

// drawMutant keeps the fuzzer's own shares of smashed, mutated and generated programs.
func (fuzzer *Fuzzer) drawMutant() *prog.Prog {
	rnd := fuzzer.rand()
	parent := fuzzer.smashedProgram(rnd)
	if parent == nil || rnd.Intn(4) == 0 {
		parent = fuzzer.Config.Corpus.ChooseProgram(rnd)
		if parent == nil || rnd.Intn(20) == 0 {
			return genProgRequest(fuzzer, rnd).Prog
		}
	}
	mutant := parent.Clone()
	mutant.Mutate(rnd, prog.RecommendedCalls, fuzzer.ChoiceTable(), fuzzer.Config.NoMutateCalls,
		fuzzer.Config.Corpus.Programs())
	return mutant
}

// smashedProgram returns one of those that are being smashed, or nil.
func (fuzzer *Fuzzer) smashedProgram(rnd *rand.Rand) (picked *prog.Prog) {
	fuzzer.mu.Lock()
	defer fuzzer.mu.Unlock()
	count := 0
	for job := range fuzzer.runningJobs {
		if smash, ok := job.(*smashJob); ok {
			if count++; rnd.Intn(count) == 0 {
				picked = smash.p
			}
		}
	}
	return picked
}

func reportTo(report func(*prog.Prog, []syzencoder.Call)) queue.DoneCallback {
	return func(req *queue.Request, res *queue.Result) bool {
		if res.Info == nil {
			return true
		}
		calls := make([]syzencoder.Call, len(res.Info.Calls))
		for i, info := range res.Info.Calls {
			calls[i] = syzencoder.Call{Errno: int(info.Error), Signal: info.Signal, Cover: info.Cover}
			if info.Flags&flatrpc.CallFlagFinished == 0 {
				calls[i].Errno = syzencoder.Unfinished
			}
		}
		report(req.Prog, calls)
		return true
	}
}
