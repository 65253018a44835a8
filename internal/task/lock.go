package task

// Lock is a mutex for holding across I/O. Waiters get it in the order in which they
// came, so a long job that takes it again and again starves nobody. Unlike a
// sync.Mutex, it also lets the clock of testing/synctest run while someone waits.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits for the lock and takes it.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }

// TryLock takes the lock if it is free, and reports whether it was.
func (l Lock) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}
