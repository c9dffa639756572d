// Package nft puts a node's Service routes, host ports, masquerading and
// NetworkPolicy into nftables.
//
// Each address family has a table named proa. A map leads from a frontend to
// its number of backends N, and a second from there to the chain pick-N. That
// chain draws a number below N and finds the backend in a third map, by frontend
// and number. So a packet costs the same however many Services there are, and a
// change of endpoints is a change of map elements. The large maps hold no
// verdicts, since the kernel walks all of a table's jumps whenever it gains one.
// Only a route with affinity, source ranges or a way of its own for outside
// clients has chains of its own.
//
// The table proa-policy exists only while there is a NetworkPolicy.
package nft
