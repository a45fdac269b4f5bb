package syzencoder

import (
	"hash/maphash"
	"strings"
)

// recentPrograms is a bounded set. It holds at least the last recentCount programs that were added.
type recentPrograms struct {
	seed         maphash.Seed
	newer, older map[uint64]bool
}

const recentCount = 1 << 16

func newRecentPrograms() recentPrograms {
	return recentPrograms{seed: maphash.MakeSeed(), newer: map[uint64]bool{}}
}

// keyOf needs no lock.
func (r *recentPrograms) keyOf(program string) uint64 {
	var hash maphash.Hash
	hash.SetSeed(r.seed)
	hash.WriteString(strings.TrimSpace(program))
	return hash.Sum64()
}

func (r *recentPrograms) add(key uint64) {
	if len(r.newer) == recentCount {
		r.newer, r.older = map[uint64]bool{}, r.newer
	}
	r.newer[key] = true
}

func (r *recentPrograms) remove(key uint64) {
	delete(r.newer, key)
	delete(r.older, key)
}

func (r *recentPrograms) has(key uint64) bool {
	return r.newer[key] || r.older[key]
}
