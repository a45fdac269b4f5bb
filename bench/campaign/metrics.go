package main

import (
	"math"
	"sort"
)

// An outcome is what was said of a program before it ran, and what then happened.
type outcome struct {
	chance  float64
	skip    bool
	ran     bool
	reached bool
}

// averagePrecision is scikit-learn's: over distinct thresholds, the precision times the recall gained.
func averagePrecision(outcomes []outcome) float64 {
	ranked := append([]outcome(nil), outcomes...)
	sort.Slice(ranked, func(i, j int) bool { return ranked[i].chance > ranked[j].chance })

	var sum, hits, counted float64
	for i, o := range ranked {
		if o.reached {
			hits++
		}
		if i+1 == len(ranked) || ranked[i+1].chance != o.chance {
			sum += (hits - counted) * hits / float64(i+1)
			counted = hits
		}
	}
	return sum / hits
}

// share is how many of the outcomes that are `among` also are `wanted`; NaN if none are among.
func share(outcomes []outcome, among, wanted func(outcome) bool) float64 {
	var part, whole float64
	for _, o := range outcomes {
		if among(o) {
			whole++
			if wanted(o) {
				part++
			}
		}
	}
	return part / whole
}

func all(outcome) bool        { return true }
func positive(o outcome) bool { return o.reached }
func skipped(o outcome) bool  { return o.skip }
func kept(o outcome) bool     { return !o.skip }
func ran(o outcome) bool      { return o.ran }

// quantile goes by the nearest rank, and sorts the values.
func quantile(values []float64, q float64) float64 {
	sort.Float64s(values)
	return values[int(math.Ceil(q*float64(len(values))))-1]
}
