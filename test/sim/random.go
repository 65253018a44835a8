package sim

import (
	"math"
	"math/rand/v2"
)

// activity is a kind of random work.
type activity int

const (
	appending activity = iota
	overwriting
	compacting
	revoking
	installing
	setting
	retaining
	holding
	cleaning
	maintaining
	reopening
	filling
	failing
	activities
)

// taste gives each activity a weight. Every seed has its own, with some left
// out, since a rare state is easier to reach when little else is going on.
type taste struct {
	weights  [activities]int
	size     uint64 // of a typical entry
	keyOdds  int    // one in how many opens brings a new key, or zero for none
	plainMap bool   // nothing makes the log raft's
}

var plainTaste = taste{weights: [activities]int{30, 5, 8, 5, 3, 5, 3, 4, 8, 8, 4, 3, 7}, size: 1500}

func randomTaste(rng *rand.Rand) taste {
	t := plainTaste
	for i := overwriting; i < activities; i++ {
		t.weights[i] *= []int{0, 1, 1, 2}[rng.IntN(4)]
	}
	t.weights[compacting] += 4 // keeps the log short, and so the checks quick
	t.size = []uint64{100, 1500, 6000}[rng.IntN(3)]
	t.plainMap = rng.IntN(3) == 0
	if t.plainMap {
		t.weights[installing] = 0
	}
	return t
}

func (t taste) pick(rng *rand.Rand) activity {
	for {
		if a := activity(rng.IntN(int(activities))); rng.IntN(t.weights[appending]) < t.weights[a] {
			return a
		}
	}
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

// upTo returns a number from 0 to n.
func (w *world) upTo(n uint64) uint64 { return w.rng.Uint64N(n + 1) }

// maybe returns value one time in n, and otherwise zero.
func (w *world) maybe(n int, value uint64) uint64 {
	if w.oneIn(n) {
		return value
	}
	return 0
}

func (w *world) oneOf(words ...string) string { return words[w.rng.IntN(len(words))] }

// wander does so many random activities.
func (w *world) wander(n int) error {
	for range n {
		for _, s := range w.randomSteps(w.taste.pick(w.rng)) {
			if err := w.do(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *world) randomSteps(a activity) []step {
	first, last := w.model.log().bounds()
	within := first + w.upTo(last-first)
	switch a {
	case appending:
		at := last + 1 + w.maybe(15, w.upTo(20))
		return []step{{verb: "stage", args: args{"at": within + w.maybe(5, 9)}}, w.randomAppend(at)}[w.upTo(1):]
	case overwriting:
		return []step{w.randomAppend(within - w.maybe(4, w.upTo(within)))}
	case compacting:
		return []step{
			{verb: "snapshot", args: args{"at": within + w.maybe(12, last-within+3), "foreign": w.maybe(12, 1)}},
			{verb: "delete", args: args{"from": w.maybe(2, first), "to": within - w.maybe(2, w.upTo(min(3, within)))}},
		}[w.upTo(1):]
	case revoking:
		to := []uint64{last, last, within + w.upTo(4), within - 1, math.MaxUint64}[w.upTo(4)]
		steps := []step{{verb: "delete", args: args{"from": within - w.maybe(5, within), "to": to}}}
		if w.oneIn(4) { // as if the append that replaces them had failed
			steps = append(steps, w.randomAppend(last+1))
		}
		return steps
	case installing: // a crash can come after any of these
		at := within + w.maybe(2, last-within+w.upTo(5))
		return []step{
			{verb: "snapshot", args: args{"at": at, "foreign": w.upTo(1)}},
			{verb: "monotonic"},
			{verb: "delete", args: args{"from": first, "to": last}},
			w.randomAppend(at + 1),
		}[:2+w.upTo(2)]
	case setting:
		key := w.oneOf("CurrentTerm", "CurrentTerm", "LastVoteCand", "a", "b")
		if w.taste.plainMap && key == "CurrentTerm" {
			key = "LastVoteCand"
		}
		if w.oneIn(12) { // makes a values file, and the second value has it written afresh
			return []step{{verb: "set", word: key, args: args{"size": 270_000}}, {verb: "set", word: key}}
		}
		size := w.maybe(2, w.upTo(1200)) + w.maybe(8, w.upTo(9000)) + w.maybe(5, w.upTo(30_000))
		return []step{{verb: "set", word: key, args: args{"size": size}}}
	case retaining:
		return []step{w.randomRetention()}
	case holding:
		if w.oneIn(3) {
			return []step{{verb: "release", word: w.oneOf("x", "y")}}
		}
		return []step{{verb: "hold", word: w.oneOf("x", "y"), args: args{"at": within + w.maybe(6, 5) - w.maybe(10, min(1, within))}}}
	case cleaning:
		return []step{{verb: "wait", args: args{"seconds": w.maybe(2, w.upTo(90))}}, {verb: w.oneOf("tick", "tick", "purge")}}
	case maintaining:
		return []step{{verb: w.oneOf("chores", "chores", "chores", "sync", "sync", "verify")}}
	case reopening:
		return []step{[]step{w.randomOpen(), {verb: "crash"}, {verb: "cut"}}[w.upTo(2)]}
	case filling:
		if w.full {
			return []step{{verb: "room"}}
		}
		// With the active segment full too, even a deletion has to roll.
		return []step{
			{verb: "append", args: args{"at": last + 1, "brim": 1}},
			{verb: "full", args: args{"kib": w.maybe(2, w.upTo(140))}},
		}[w.upTo(1):]
	default:
		return []step{w.randomFault()}
	}
}

func (w *world) randomOpen() step {
	s := step{verb: "open", args: args{
		"lazy": w.maybe(2, 1+w.upTo(1)), "mmap": w.upTo(1), "kib": 64 + w.maybe(4, w.upTo(200)),
		"spares": w.upTo(2), "fewmaps": w.maybe(4, 1), "strict": w.upTo(1), "single": w.maybe(3, 1),
	}}
	if w.taste.keyOdds != 0 {
		s.args["key"] = w.maybe(w.taste.keyOdds, w.key+1)
	}
	return s
}

func (w *world) randomAppend(at uint64) step {
	a := args{
		"at": at, "n": 1 + w.maybe(2, w.upTo(6)), "size": w.upTo(2 * w.taste.size),
		"gap": w.maybe(12, 1+w.upTo(2)), "back": w.maybe(12, 1), "member": w.maybe(8, 1+w.maybe(6, 1)),
	}
	if w.taste.plainMap && a["member"] == 1 {
		a["member"] = 2
	}
	if w.oneIn(30) {
		a["n"], a["size"] = 1, 20_000+w.upTo(60_000) // may outgrow a segment
	}
	return step{verb: "append", args: a}
}

func (w *world) randomRetention() step {
	a := args{
		"erase": w.maybe(2, 1), "maxage": w.maybe(4, 100+w.upTo(200)),
		"maxkib": w.maybe(6, 512), "freekib": w.maybe(6, 100),
	}
	if !w.oneIn(4) {
		a["snapshots"], a["keep"], a["entries"], a["minage"] = 1, w.maybe(3, 1), w.maybe(2, w.upTo(30)), w.maybe(3, w.upTo(100))
	}
	return step{verb: "retain", args: a}
}

func (w *world) randomFault() step {
	s := step{verb: "fail", word: w.oneOf("any", "change", "change", "sync", "sync", "write", "syncdir", "allocate", "remove")}
	s.args = args{"after": w.upTo(3), "nospace": w.maybe(3, 1), "crash": w.maybe(3, 1), "partial": w.maybe(2, w.upTo(2*w.taste.size))}
	switch s.word {
	case "any":
		s.args["after"] = w.upTo(60)
	case "change":
		s.args["after"] = w.upTo(16)
	case "sync":
		s.args["partial"] = w.maybe(3, w.upTo(4))
	}
	return s
}
