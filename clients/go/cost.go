package syzencoder

import (
	"math"
	"time"
)

// costPeriod is how long a costMeter takes to forget half of what it has counted.
const costPeriod = 10 * time.Second

// A costMeter compares a draw with an execution. It takes executions to use all of the host's cores
// that drawing does not. So where guests run elsewhere, it errs toward fewer draws.
type costMeter struct {
	cores             int
	latest            time.Time
	seconds, drawing  float64
	executions, draws float64
}

func (m *costMeter) countExecution(now time.Time) {
	// A longer silence is a guest that restarts, or a fuzzer that is paused.
	m.seconds += math.Min(now.Sub(m.latest).Seconds(), 1)
	m.latest = now
	m.executions++
	if m.seconds > 2*costPeriod.Seconds() {
		m.seconds, m.drawing, m.executions, m.draws = m.seconds/2, m.drawing/2, m.executions/2, m.draws/2
	}
}

func (m *costMeter) countDraws(count int, spent time.Duration) {
	m.draws += float64(count)
	m.drawing += spent.Seconds()
}

// cost is 0 until both have been counted.
func (m *costMeter) cost() float64 {
	if m.draws < 1 || m.executions < 1 {
		return 0
	}
	all := m.seconds * float64(m.cores)
	executing := math.Max(all-m.drawing, all/10)
	return (m.drawing / m.draws) / (executing / m.executions)
}
