// Package store tests package lowtide from outside, and holds the stores that each format version wrote.
package store
