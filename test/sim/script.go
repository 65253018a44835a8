package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// step is one line of a script: a verb, perhaps a word, and numbers by name. A
// number that is left out is zero. Random work is made of the same steps, so a
// failure's trail can be pasted into a script.
type step struct {
	verb, word string
	args       args
}

type args map[string]uint64

// verb is what a step can do.
type verb struct {
	do    func(*world, step) error
	names string // of its numbers
}

// lookUp returns a verb. Each one's function says what it does.
func lookUp(name string) (verb, bool) {
	switch name {
	case "open":
		return verb{(*world).open, "lazy mmap kib spares fewmaps strict key service single"}, true
	case "append":
		return verb{(*world).append, "at n size brim gap back member"}, true
	case "stage":
		return verb{(*world).stage, "at"}, true
	case "delete":
		return verb{(*world).delete, "from to"}, true
	case "monotonic":
		return verb{(*world).monotonic, ""}, true
	case "set":
		return verb{(*world).set, "size"}, true
	case "hold":
		return verb{(*world).hold, "at"}, true
	case "release":
		return verb{(*world).release, ""}, true
	case "retain":
		return verb{(*world).retain, "snapshots keep entries minage maxage maxkib freekib erase"}, true
	case "snapshot":
		return verb{(*world).snapshot, "at foreign"}, true
	case "tick", "purge":
		return verb{(*world).clean, ""}, true
	case "sync", "chores", "verify":
		return verb{(*world).maintain, ""}, true
	case "wait":
		return verb{(*world).wait, "seconds"}, true
	case "full", "room":
		return verb{(*world).resize, "kib"}, true
	case "fail":
		return verb{(*world).arm, "after partial nospace crash"}, true
	case "crash", "cut":
		return verb{(*world).crash, "evict none"}, true
	case "lose":
		return verb{(*world).lose, "crash"}, true
	}
	return verb{}, false
}

// parse reads a script. A # starts a comment.
func parse(text string) (steps []step, err error) {
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		s, err := parseStep(fields)
		if err == nil && len(steps) == 0 && s.verb != "open" {
			err = fmt.Errorf("a script starts with open, not %s", s.verb)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		steps = append(steps, s)
	}
	return steps, nil
}

func parseStep(fields []string) (s step, err error) {
	s = step{verb: fields[0], args: args{}}
	v, ok := lookUp(s.verb)
	if !ok {
		return s, fmt.Errorf("unknown verb %q", s.verb)
	}
	for i, field := range fields[1:] {
		name, number, named := strings.Cut(field, "=")
		if !named && i == 0 {
			s.word = field
			continue
		}
		if !slices.Contains(strings.Fields(v.names), name) {
			return s, fmt.Errorf("%s takes no %q", s.verb, name)
		}
		if s.args[name], err = strconv.ParseUint(number, 10, 64); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s step) String() string {
	text := strings.TrimSpace(s.verb + " " + s.word)
	for _, name := range slices.Sorted(maps.Keys(s.args)) {
		if s.args[name] != 0 {
			text += fmt.Sprintf(" %s=%d", name, s.args[name])
		}
	}
	return text
}

func (s step) has(name string) bool { return s.args[name] != 0 }
