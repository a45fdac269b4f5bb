package main

import (
	"math"
	"testing"
)

// The first case is the example in scikit-learn's documentation. With one threshold, the average
// precision is the share of positives.
func TestAveragePrecision(t *testing.T) {
	for want, chances := range map[float64][]float64{5.0 / 6: {0.1, 0.4, 0.35, 0.8}, 0.5: {1, 1, 1, 1}} {
		var outcomes []outcome
		for i, chance := range chances {
			outcomes = append(outcomes, outcome{chance: chance, reached: i >= 2})
		}
		if got := averagePrecision(outcomes); !(math.Abs(got-want) < 1e-12) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestQuantile(t *testing.T) {
	for q, want := range map[float64]float64{0.05: 15, 0.4: 20, 0.5: 35, 1: 50} {
		if got := quantile([]float64{50, 15, 40, 20, 35}, q); got != want {
			t.Errorf("at %v got %v, want %v", q, got, want)
		}
	}
}
