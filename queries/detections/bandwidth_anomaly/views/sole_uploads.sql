/*
about = "`sole_sends`, each with its evidence."
materialize = true
keep = "always"
*/
SELECT * FROM sole_sends JOIN cited_uploads USING (actor, layer, phase, destination)
