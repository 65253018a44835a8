package index

// tree is an immutable AVL tree of values by key, and nil is the empty one. A
// change copies only the nodes on its path, and shares the rest with the tree
// that it was made from. A search in tidwall/btree takes up to three times as long.
type tree[V any] struct {
	left, right *tree[V]
	item[V]
	levels, nodes int32
}

type item[V any] struct {
	key   uint64
	value V
}

// treeOf returns the tree of items, whose keys ascend.
func treeOf[V any](items []item[V]) *tree[V] {
	if len(items) == 0 {
		return nil
	}
	middle := len(items) / 2
	return items[middle].over(treeOf(items[:middle]), treeOf(items[middle+1:]))
}

func (t *tree[V]) height() int32 {
	if t == nil {
		return 0
	}
	return t.levels
}

func (t *tree[V]) size() int32 {
	if t == nil {
		return 0
	}
	return t.nodes
}

// atLeast returns the node with the lowest key at or above key, or nil.
func (t *tree[V]) atLeast(key uint64) (found *tree[V]) {
	for t != nil {
		next := t.right
		if t.key >= key {
			found, next = t, t.left
		}
		t = next
	}
	return found
}

// atMost returns the node with the highest key at or below key, or nil.
func (t *tree[V]) atMost(key uint64) (found *tree[V]) {
	for t != nil {
		next := t.left
		if t.key <= key {
			found, next = t, t.right
		}
		t = next
	}
	return found
}

// walk yields the items in order, and reports whether yield took them all.
func (t *tree[V]) walk(yield func(uint64, V) bool) bool {
	return t == nil || t.left.walk(yield) && yield(t.key, t.value) && t.right.walk(yield)
}

// with returns the tree with key set to value.
func (t *tree[V]) with(key uint64, value V) *tree[V] {
	switch {
	case t == nil:
		return item[V]{key, value}.over(nil, nil)
	case key < t.key:
		return t.join(t.left.with(key, value), t.right)
	case key > t.key:
		return t.join(t.left, t.right.with(key, value))
	}
	return item[V]{key, value}.over(t.left, t.right)
}

// without returns the tree without key.
func (t *tree[V]) without(key uint64) *tree[V] { return t.cut(key, key, func(V) {}) }

// cut returns the tree without the keys from from to to, inclusive, and passes
// their values to dropped.
func (t *tree[V]) cut(from, to uint64, dropped func(V)) *tree[V] {
	switch {
	case t == nil:
		return nil
	case t.key < from:
		return t.join(t.left, t.right.cut(from, to, dropped))
	case t.key > to:
		return t.join(t.left.cut(from, to, dropped), t.right)
	}
	dropped(t.value)
	left, right := t.left.cut(from, to, dropped), t.right.cut(from, to, dropped)
	if right == nil {
		return left
	}
	lowest := right.atLeast(0)
	return lowest.join(left, right.without(lowest.key))
}

// join returns a balanced tree of left, it and right, whose keys ascend in that
// order. Their heights may differ by any amount.
func (it item[V]) join(left, right *tree[V]) *tree[V] {
	switch {
	case left.height() > right.height()+1:
		return left.rotated(left.left, it.join(left.right, right))
	case right.height() > left.height()+1:
		return right.rotated(it.join(left, right.left), right.right)
	}
	return it.over(left, right)
}

// rotated is join for heights that differ by two at most.
func (it item[V]) rotated(left, right *tree[V]) *tree[V] {
	switch {
	case left.height() > right.height()+1:
		if inner := left.right; inner.height() > left.left.height() {
			return inner.over(left.over(left.left, inner.left), it.over(inner.right, right))
		}
		return left.over(left.left, it.over(left.right, right))
	case right.height() > left.height()+1:
		if inner := right.left; inner.height() > right.right.height() {
			return inner.over(it.over(left, inner.left), right.over(inner.right, right.right))
		}
		return right.over(it.over(left, right.left), right.right)
	}
	return it.over(left, right)
}

// over returns a new node for it, with left and right as they are.
func (it item[V]) over(left, right *tree[V]) *tree[V] {
	return &tree[V]{
		left: left, right: right, item: it,
		levels: 1 + max(left.height(), right.height()), nodes: 1 + left.size() + right.size(),
	}
}

// balanced reports whether no node's subtrees differ in height by more than one.
func (t *tree[V]) balanced() bool {
	if t == nil {
		return true
	}
	return t.levels-min(t.left.height(), t.right.height()) <= 2 && t.left.balanced() && t.right.balanced()
}
