// Command changefeed follows raft's log with Committed and a hold. The part to
// copy is feed.go.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "lowtide-changefeed-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	for _, life := range []func(*node) error{firstLife, secondLife, thirdLife} {
		n, err := startNode(dir, printer{})
		if err != nil {
			return err
		}
		if err := errors.Join(life(n), n.Close()); err != nil {
			return err
		}
	}
	return nil
}

func firstLife(n *node) error {
	fmt.Println("A new feed starts from nothing.")
	if err := errors.Join(n.set("tide", "high"), n.catchUp()); err != nil {
		return err
	}
	fmt.Println("Raft compacts the log while the feed is away. The hold keeps its entries.")
	if err := errors.Join(n.set("tide", "ebbing"), n.set("wind", "west"), n.Snapshot().Error()); err != nil {
		return err
	}
	stats := n.Store.Stats()
	fmt.Printf("  requested mark %d, effective mark %d\n", stats.RequestedMark, stats.EffectiveMark)
	return errors.Join(n.catchUp(), n.set("tide", "low"))
}

func secondLife(n *node) error {
	fmt.Println("The node restarts, and the feed resumes from its hold.")
	return errors.Join(n.catchUp(), n.set("wind", "calm"))
}

func thirdLife(n *node) error {
	fmt.Println("A restore wipes the log, so the feed starts again from the snapshot.")
	return errors.Join(n.restore(`{"tide":"slack"}`), n.set("tide", "rising"), n.catchUp())
}

type printer struct{}

func (printer) reset(index uint64, data map[string]string) error {
	_, err := fmt.Printf("  %d: reset to %q\n", index, data)
	return err
}

func (printer) change(index uint64, c change) error {
	_, err := fmt.Printf("  %d: %q = %q\n", index, c.Key, c.Value)
	return err
}
