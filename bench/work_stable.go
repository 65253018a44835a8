package main

func init() { register("stable", 50, setTerm) }

func setTerm(e *env) error {
	logs, err := e.newLogs(1)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, l := range logs {
		key, term := []byte("CurrentTerm"), uint64(0)
		contenders = append(contenders, contender{name: l.name, turn: e.timing(func() error {
			term++
			return l.SetUint64(key, term)
		})})
	}
	ss, err := e.warmAndInterleave(e.size(8), contenders)
	if err != nil {
		return err
	}
	mean := ss.figures((*sample).mean)
	t := e.table("SetUint64", "Each call stores a new CurrentTerm.")
	t.addTimes("Mean, µs", mean).onPage("`SetUint64`").speedUp = "SetUint64, as for a new term"
	t.addTimes("p99, µs", ss.figures((*sample).p99))
	t.add("Allocations per call", ss.figures((*sample).allocs))
	t.beatPeers("mean", mean, parity, 1.4)
	return nil
}
