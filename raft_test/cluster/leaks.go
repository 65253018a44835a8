package cluster

import (
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

// A bubble is how stack traces name the goroutines of one run.
type bubble string

var bubbleName = regexp.MustCompile(`synctest bubble \d+[] ]`)

func currentBubble() bubble { return bubble(bubbleName.Find(debug.Stack())) }

// excuseRaftsLeak, when deferred, ends synctest's panic over blocked goroutines if they
// are only raft's. It leaks two when a leader stops during a transfer of leadership.
func (b *bubble) excuseRaftsLeak() {
	cause := recover()
	if cause == nil {
		return
	}
	all, leaked := make([]byte, 16<<20), 0
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if !strings.Contains(stack, string(*b)) {
			continue
		}
		if leaked++; !strings.Contains(stack, "created by github.com/hashicorp/raft.(*Raft).leaderLoop") {
			panic(cause)
		}
	}
	if leaked == 0 {
		panic(cause)
	}
}
