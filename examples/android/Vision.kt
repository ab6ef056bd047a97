// Runs edgekit's classifier and detector in an Android app, through MediaPipe Tasks, which reads
// the labels and the input size from each file.
//
// Put the .tflite files in app/src/main/assets, and add to app/build.gradle.kts:
//     implementation("com.google.mediapipe:tasks-vision:latest.release")
// Create one Vision, and call it off the main thread with upright ARGB_8888 bitmaps.

import android.content.Context
import android.graphics.Bitmap
import com.google.mediapipe.framework.image.BitmapImageBuilder
import com.google.mediapipe.tasks.components.containers.Category
import com.google.mediapipe.tasks.components.containers.Detection
import com.google.mediapipe.tasks.core.BaseOptions
import com.google.mediapipe.tasks.vision.imageclassifier.ImageClassifier
import com.google.mediapipe.tasks.vision.objectdetector.ObjectDetector

class Vision(context: Context) : AutoCloseable {
    private val classifier = ImageClassifier.createFromOptions(
        context,
        ImageClassifier.ImageClassifierOptions.builder()
            .setBaseOptions(asset("veloxnet-int8.tflite"))
            .setMaxResults(3)
            .build(),
    )

    private val detector = ObjectDetector.createFromOptions(
        context,
        ObjectDetector.ObjectDetectorOptions.builder()
            .setBaseOptions(asset("fmcsnet-int8.tflite"))
            .setScoreThreshold(0.3f)
            .build(),
    )

    /** The likeliest classes, best first. Each has a categoryName() and a score(). */
    fun classify(photo: Bitmap): List<Category> =
        classifier.classify(BitmapImageBuilder(photo).build())
            .classificationResult().classifications()[0].categories()

    /** Each object has its categories(), and a boundingBox() in the photo's pixels. */
    fun detect(photo: Bitmap): List<Detection> =
        detector.detect(BitmapImageBuilder(photo).build()).detections()

    override fun close() {
        classifier.close()
        detector.close()
    }

    private fun asset(name: String) = BaseOptions.builder().setModelAssetPath(name).build()
}
