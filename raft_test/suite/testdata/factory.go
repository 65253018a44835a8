package raft

// SuiteStore is what raft's tests need from a store.
type SuiteStore interface {
	LogStore
	StableStore
}

// NewSuiteStore makes an empty store. TestMain sets it.
var NewSuiteStore func() SuiteStore
